"""Prints the speed table of docs/figures.md, with the peers and baselines from the same run.

    scripts/benchmark PROJECT [--only PART...]

PROJECT is a folder with 100,000 lines or more of training code. It is copied, and never run.
The times need an idle machine.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from tests.benchmarks import check_speed, language_server, log_reading

PARTS = {
    "check": check_speed.check_rows,
    "scaling": lambda root, tools: check_speed.scaling_rows(root),
    "start": lambda root, tools: language_server.start_rows(root),
    "edits": lambda root, tools: language_server.edit_rows(root),
    "memory": lambda root, tools: language_server.memory_rows(root),
    "logs": lambda root, tools: log_reading.rows(1000),
}


def main():
    parser = argparse.ArgumentParser(
        "scripts/benchmark", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("project", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--tools", type=Path, help="the folder with the peers' commands")
    options = parser.parse_args()
    # An installed program has its bytecode compiled.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        root = Path(scratch, "project").resolve()
        shutil.copytree(options.project, root, ignore=shutil.ignore_patterns(".*"))
        print("| Work | Result | Aim |\n|---|---|---|")
        for part in options.only:
            for row in PARTS[part](root, options.tools and options.tools.resolve()):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
