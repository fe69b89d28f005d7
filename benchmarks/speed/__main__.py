"""The time and memory of every feature through every interface, at usual size and ten times that.

    python benchmarks/speed [--only clients,proxy] [--shared ../shared] [--json]

docs/benchmarks/speed.md gives the method. Rows that need public data or a peer say so where that is absent.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SECTIONS = ("decisions", "clients", "proxy", "stalls", "retrieval", "commands")


def table(rows):
    """Rows with the same figures share a header."""
    header = None
    for row in rows:
        if list(row) != header:
            header = list(row)
            print(f"\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
        print(f"| {' | '.join(map(str, row.values()))} |", flush=True)
        yield row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default=",".join(SECTIONS), help="default: %(default)s")
    parser.add_argument("--shared", type=Path, default=ROOT.parent / "shared", help="the folder of public data")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(sections := arguments.only.split(",")) - set(SECTIONS):
        parser.error(f"{', '.join(sorted(unknown))}: no such section. Use {', '.join(SECTIONS)}.")
    sys.path.append(str(ROOT))
    for name in ("JEVHARNESS", "JEVHARNESS_HOME", "JEVHARNESS_JOURNAL"):
        os.environ.pop(name, None)
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for section in sections:
            started = time.perf_counter()
            rows = import_module(f"time_{section}").measure(Path(folder), arguments.shared.resolve())
            if not arguments.json:
                print(f"\n## {section}")
            found[section] = list(rows if arguments.json else table(rows))
            print(f"{section} took {time.perf_counter() - started:.0f} s", file=sys.stderr)
    if arguments.json:
        print(json.dumps(found, indent=1))
