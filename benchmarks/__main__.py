"""Time tracenorm beside its peers. On the reference models, the full form also writes the manual's table."""

import argparse
import json
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import asdict

from benchmarks import attacks, commands, menet, minimal, sets, table, training, zoo
from benchmarks.data import CACHE, REFERENCE
from benchmarks.inputs import DEVICE
from benchmarks.timing import Line, Run

TABLES: dict[str, Callable[[], Iterator[list[object]]]] = {
    "zoo": zoo.against_autoattack,
    "minimal": minimal.against_peers,
    "curves": minimal.against_auto,
    "interfaces": commands.interfaces,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("form", choices=("quick", "full", *TABLES))
    parser.add_argument("rows", nargs="?", default="", help="a regular expression; other rows keep their last figures")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.form in TABLES:
        return table.print_rows(TABLES[arguments.form]())

    rows = dict(row for part in (attacks, sets, menet, training, commands) for row in getattr(part, arguments.form)())
    CACHE.mkdir(exist_ok=True)
    store = CACHE / f"lines-{DEVICE.type}{'' if REFERENCE else '-stand-ins'}.json"
    stored = json.loads(store.read_text()) if store.exists() else {}
    print(table.HEADER)
    for name, measure in rows.items():
        if re.search(arguments.rows, name):
            line = measure()
            print(table.as_markdown(line), flush=True)
            stored[name] = asdict(line)
            store.write_text(json.dumps(stored, indent=1))

    if missing := rows.keys() - stored.keys():
        print(f"\n{len(missing)} rows are unmeasured, so there is no summary.")
        return
    lines = [Line(**s | {"runs": {side: Run(**run) for side, run in s["runs"].items()}}) for s in map(stored.get, rows)]
    summary = "\n".join(f"- {sentence}" for sentence in table.summary(lines))
    print(f"\n{summary}")
    if arguments.form == "full" and REFERENCE:
        table.write_manual("\n".join([summary, "", table.HEADER, *map(table.as_markdown, lines)]))


main()
