"""Times each op of some models alone, on Hexloom and on ggml's CPU backend, side by side.

test-export-graph-ops lists a model's distinct nodes, for one token and for a prompt, and
test-backend-ops repeats each for a second. Nothing fuses, and the CPU backend's weights are not
repacked, so this finds slow kernels; scripts/bench measures models. --odd-shapes times the graphs
of bench/odd_shapes.cpp instead, on one thread.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.stats import paired_ratio
from bench.stock import BUILD, STOCK_BIN, environment

TIMING = re.compile(r"^\s*(\w+)\(.*?ne=\[(.*?)\].*?(\d+) runs -\s*([\d.]+) us/run", re.MULTILINE)
ALLOWED_LOSS = 1.1
ODD_SHAPE_ROUNDS = 9

# A description, then the microseconds of each round on the CPU backend and on Hexloom.
Timings = tuple[str, list[float], list[float]]


def run(program: str, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [STOCK_BIN / program, *arguments],
        env=environment(plugin=program == "test-backend-ops"),
        capture_output=True,
        text=True,
        check=True,
    )


def nodes_of(models: list[Path], folder: Path) -> list[str]:
    """One for each op, shape and parameters; a line ends with its node's name."""
    nodes: dict[str, str] = {}
    for model in models:
        # This program loads no backend unless an option names one.
        options = ["-c", "512", "-ot", "output=CPU"]
        run("test-export-graph-ops", "-m", model, "-o", folder / "nodes", *options)
        for line in (folder / "nodes").read_text().splitlines():
            nodes.setdefault(re.sub(r" [^\d\s-].*", "", line), line)
    return list(nodes.values())


def time_node(file: Path, device: str, ops: str) -> tuple[str, float] | None:
    """Its description and microseconds; nothing if it is filtered out or refused."""
    result = run("test-backend-ops", "perf", "-b", device, "-o", ops, "--test-file", file)
    timing = TIMING.search(result.stdout)
    if not timing:
        return None
    ran = sum(map(int, re.findall(rf"{device} ran (\d+) nodes", result.stderr)))
    if device != "CPU" and ran < int(timing[3]):
        sys.exit(f"{device} ran {ran} nodes for {timing[3]} repeats of {timing[1]}")
    return f"{timing[1]} {timing[2]}", float(timing[4])


def time_nodes(options: argparse.Namespace) -> Iterator[Timings]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "node"
        given = options.nodes.read_text().splitlines() if options.nodes else []
        for node in given + nodes_of(options.models, Path(folder)):
            file.write_text(node + "\n")
            name, ours, theirs = "", [], []
            for _ in range(options.rounds or 1):
                own = time_node(file, options.device, options.ops)
                if own and (reference := time_node(file, "CPU", options.ops)):
                    name = own[0]
                    ours.append(own[1])
                    theirs.append(reference[1])
            if name:
                yield name, theirs, ours


def time_odd_shapes(options: argparse.Namespace) -> Iterator[Timings]:
    rounds = str(options.rounds or ODD_SHAPE_ROUNDS)
    result = subprocess.run(
        [BUILD / "hexloom-odd-shapes", options.device, rounds],
        cwd=STOCK_BIN,  # where ggml finds its CPU backend
        env=environment(plugin=True),
        capture_output=True,
        text=True,
        check=True,
    )
    for line in result.stdout.splitlines():
        name, *times = line.split("\t")
        yield name, list(map(float, times[::2])), list(map(float, times[1::2]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-ops", description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="GGUF files")
    parser.add_argument("--nodes", type=Path, help="a file from test-export-graph-ops")
    parser.add_argument("--ops", default=".*", help="names or regular expressions, with commas")
    parser.add_argument("--device", default="LOOM0")
    parser.add_argument("--odd-shapes", action="store_true", help="in place of a model's nodes")
    parser.add_argument("--rounds", type=int, help=f"1, or {ODD_SHAPE_ROUNDS} with --odd-shapes")
    options = parser.parse_args()
    if options.odd_shapes == bool(options.models or options.nodes):
        parser.error("it needs a model or --nodes, or else --odd-shapes")
    if options.rounds is not None and options.rounds < 1:
        parser.error("it needs at least one round")

    losses = 0
    print(f"{'op and result':42} {'CPU us':>10} {'Hexloom us':>10}  speed-up")
    for name, theirs, ours in (time_odd_shapes if options.odd_shapes else time_nodes)(options):
        ratio = paired_ratio(theirs, ours)
        losses += ratio.median * ALLOWED_LOSS < 1
        print(f"{name:42} {min(theirs):10.2f} {min(ours):10.2f}  {ratio}", flush=True)
    print(f"{losses} nodes are more than a tenth slower")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as failure:
        sys.exit(f"{failure}\n{failure.stderr[-2000:]}")
    except OSError as failure:
        sys.exit(str(failure))
