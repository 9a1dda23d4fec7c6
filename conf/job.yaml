# What both programs share: loggers, the share of the machine, output folders and help.
defaults:
  - logger: csv
  - _self_

threads: null # per process; null shares the cores out evenly
jobs_per_gpu: 1 # in a joblib sweep

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
    subdir: ${cell:${hydra.job.num}} # 0, 1, 2...; a cell that ran here before keeps its number
  # Hydra would overwrite .hydra/ before the folder is known to hold the same work. The job writes it afterwards.
  output_subdir: null
  callbacks:
    sweep:
      _target_: tracenorm.cli.jobs.sweep.SweepStart
  hydra_logging:
    root: {level: WARNING} # the launchers list every job; the sweep shows its own progress
  job_logging:
    formatters:
      plain:
        format: "${fresh_line:}%(message)s"
    handlers:
      console:
        formatter: plain
      file:
        delay: true
        encoding: utf-8
        errors: backslashreplace # for a file name that the locale could not decode
    loggers: # they announce every request of a download, or every table of a font
      fontTools: {level: WARNING}
      httpx: {level: WARNING}
      httpx2: {level: WARNING}
      timm: {level: WARNING}
  help:
    app_name: tracenorm-${hydra.job.name}
    template: |
      ${hydra.help.header}
      Usage: ${hydra.help.app_name} [-m] [GROUP=CHOICE ...] [KEY=VALUE ...]

        hydra.run.dir=FOLDER              where a run writes; the same command into the same folder resumes
        -m KEY=A,B hydra.sweep.dir=FOLDER a sweep over every combination
        -m hydra/launcher=joblib          ... spread over this machine's GPUs or cores
        -m hydra/launcher=submitit_slurm  ... on a Slurm cluster
        trainer.devices=N                 one run on several devices
        logger=wandb                      log to Weights & Biases (offline without an account)
        --cfg job                         print the settings and stop

      Groups (GROUP=CHOICE):

      $APP_CONFIG_GROUPS
      Settings (KEY=VALUE):

      $CONFIG
