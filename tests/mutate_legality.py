"""Takes each clause out of the legality check in turn, and expects the random graphs to fail.

Usage: python3 tests/mutate_legality.py build/dev. The source and the build are left as they are.
"""

import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

SOURCE = Path(__file__).resolve().parent.parent / "src/host/fuse/legality.cpp"
OBJECT = "CMakeFiles/hexloom_host.dir/src/host/fuse/legality.cpp.o"
ONLY_RANDOM_GRAPHS = "--gtest_filter=RandomGraphs.*/checked"

# What each clause prevents, its text, and what takes its place; {} stands for the text.
CLAUSES = [
    ("losing a value that escapes", "!value.is_private", "false"),
    ("losing a value with another reader", "!is_member(rewrite, reader)", "false"),
    ("reading what is no longer written", "> earlier_reads", "> earlier_reads && kept"),
    ("reading before an in-place write", "> earlier_reads", "> earlier_reads && !kept"),
    ("an output across an input", "!graph.coincide(views[output], views[other])", "false"),
    ("an output on an input still needed", "!fused.may_run_in_place(", "false && {}"),
    ("moving an op up past a conflict", "!is_member(rewrite, id)", "place > member && {}"),
    ("moving an op down past a conflict", "!is_member(rewrite, id)", "place < member && {}"),
]


def rerun(build: Path, target: str, paths: dict[str, Path], flags: str) -> None:
    """Runs the command that makes a target, with other paths for those that end in these names."""
    command = subprocess.check_output(
        ["ninja", "-t", "commands", "-s", target], cwd=build, text=True
    )
    for name, path in paths.items():
        command, count = re.subn(rf"\S*{re.escape(name)}(?=\s)", str(path), command)
        if count == 0:
            sys.exit(f"the command for {target} does not name {name}")
    subprocess.run(command.replace(" -o ", f" {flags} -o "), shell=True, cwd=build, check=True)


def failing_seed(build: Path, source: str, folder: Path) -> str | None:
    """Builds the tests with this text for legality.cpp. Gives the first graph that fails."""
    mutant, compiled, program = folder / "mutant.cpp", folder / "mutant.o", folder / "tests"
    mutant.write_text(source)
    outputs = {"legality.cpp.o": compiled, "legality.cpp.o.d": folder / "mutant.d"}
    rerun(build, OBJECT, outputs | {"legality.cpp": mutant}, "-O0 -w")
    rerun(
        build,
        "hexloom-tests",
        {"legality.cpp.o": compiled, "hexloom-tests": program},
        "-fuse-ld=lld",
    )
    result = subprocess.run(
        [program, ONLY_RANDOM_GRAPHS], capture_output=True, text=True, check=False
    )
    found = re.search(r"HEXLOOM_TEST_SEED=(\d+): fused", result.stdout)
    return found[1] if found else None


def main(build: Path) -> int:
    subprocess.run(["ninja", "-C", build, "hexloom-tests"], check=True)
    subprocess.run([build / "hexloom-tests", ONLY_RANDOM_GRAPHS], check=True)
    source = SOURCE.read_text()
    survivors = 0
    with TemporaryDirectory() as folder:
        for fault, clause, weaker in CLAUSES:
            if source.count(clause) != 1:
                sys.exit(f"{SOURCE.name} does not have '{clause}' exactly once")
            seed = failing_seed(build, source.replace(clause, weaker.format(clause)), Path(folder))
            print(f"{fault}: {f'caught by graph {seed}' if seed else 'NOT CAUGHT'}", flush=True)
            survivors += seed is None
    return 1 if survivors else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()) if len(sys.argv) == 2 else __doc__)
