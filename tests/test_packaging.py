"""pyproject.toml lists its packages by hand, because conf/ lies outside src/. A wheel must still hold every file."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_file_of_the_package_is_shipped():
    setup = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    homes = {name: ROOT / folder for name, folder in setup["package-dir"].items()}
    shipped = set()
    for package in setup["packages"]:
        folder = homes.get(package) or homes["tracenorm"].joinpath(*package.split(".")[1:])
        assert folder.is_dir()
        for pattern in ("*.py", *setup["package-data"].get(package, ())):
            shipped.update(folder.glob(pattern))
    present = {path for home in homes.values() for path in home.rglob("[!.]*") if path.is_file()}
    assert {path for path in present - shipped if path.suffix != ".pyc"} == set()
