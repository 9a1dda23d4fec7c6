"""`tracenorm-report FOLDER...`: one page from results files alone."""

import argparse
import sys
from pathlib import Path

from tracenorm.cli.failures import one_line_errors
from tracenorm.errors import InputError


def print_results(folder: Path) -> None:
    from tracenorm.report import as_text
    from tracenorm.results import read_results, read_transfer

    text = f"{as_text(read_results(folder), read_transfer(folder))}\nResults: {folder / 'results.csv'}"
    encoding = sys.stdout.encoding or "utf-8"  # a name may have letters that the terminal lacks
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="tracenorm-report", description="Draw one self-contained page from the results of attack runs."
    )
    parser.add_argument("folders", metavar="FOLDER", nargs="+", type=Path, help="a run, a sweep, or a folder of them")
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=Path, help="default: FOLDER/report.html; for several, ./report.html"
    )
    parser.add_argument(
        "--compare",
        metavar=("A", "B"),
        nargs=2,
        default=(),
        help="the paired test's checkpoints; default: the first two",
    )
    parser.add_argument(
        "--export", metavar="DIR", type=Path, help="also write Markdown and LaTeX tables and PDF figures"
    )
    parser.add_argument("--models", metavar="MODEL", nargs="+", default=(), help="only these, in this order")
    parser.add_argument("--names", metavar="NAME", nargs="+", default=(), help="what to call them, one name each")
    parser.add_argument(
        "--columns", metavar="COLUMN", nargs="+", default=(), help="of one more table: clean pgd linf:8/255:worst"
    )
    parser.add_argument(
        "--no-intervals", dest="intervals", action="store_false", help="leave intervals out of the exported tables"
    )
    arguments = parser.parse_intermixed_args(argv)
    with one_line_errors():
        first, *others = arguments.folders
        path = arguments.output or (Path() if others else first.parent if first.is_file() else first)
        if path.is_dir() or not path.suffix or not arguments.output:
            path /= "report.html"
        if path.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"{path} is not the name of a page; give --output a name that ends in .html.")
        from tracenorm.report import write_report

        options = ("compare", "export", "models", "names", "columns", "intervals")
        write_report(arguments.folders, path, **{name: getattr(arguments, name) for name in options})
        if arguments.export:
            print(f"Tables and figures: {arguments.export.resolve()}")
        print(f"Report: {path.resolve()}")


if __name__ == "__main__":
    main()
