site_name: tracenorm
strict: true
use_directory_urls: false # so that the site also opens from a folder
validation:
  anchors: warn
  omitted_files: warn
theme:
  name: mkdocs
  navigation_depth: 3
  highlightjs: false # it would be fetched from another host
markdown_extensions:
  - codehilite: {noclasses: true, guess_lang: false}
nav:
  - Home: README.md
  - tutorial.md
  - Guides:
      - nuclear-ball.md
      - reading-results.md
      - migrating.md
      - own-model.md
      - evaluation.md
      - attacks.md
      - sets.md
      - training.md
      - sweeps.md
      - devices.md
      - report.md
      - extending.md
  - Reference:
      - reference/python.md
      - reference/settings.md
      - reference/flags.md
      - formats.md
      - architecture.md
  - Figures:
      - benchmarks.md
      - paper.md
