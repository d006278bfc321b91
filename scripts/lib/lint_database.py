"""Writes a compilation database in which each file appears once: lint_database.py FROM TO.

Kernels are compiled for every instruction set, and linting them that often would find nothing more.
Two small kernels keep all their entries, so that each set's own code is linted too.
"""

import json
import re
import sys
from pathlib import Path

FOR_EVERY_SET = ("src/device/kernels/rows/rope.cpp", "src/device/kernels/matmul/amx/strips.cpp")


def main(source: Path, folder: Path) -> None:
    kept = {}
    for entry in json.loads(source.read_text()):
        command, file = entry["command"], entry["file"]
        # The checked set makes loops of what the others unroll, so it is the quickest to lint.
        if "hexloom-tests-next.dir" not in command:
            key = command if file.endswith(FOR_EVERY_SET) else file
            if key not in kept or "hexloom_checked.dir" in command:
                kept[key] = entry
    grouped: set[str] = set()
    for group in [file for file in kept if "/Unity/" in file]:
        members = set(re.findall(r'#include "(.*)"', Path(group).read_text()))
        for file in {group} if members <= grouped else members:
            kept.pop(file, None)
        grouped |= members
    folder.mkdir(exist_ok=True)
    (folder / "compile_commands.json").write_text(json.dumps(list(kept.values())))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
