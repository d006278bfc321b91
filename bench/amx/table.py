"""Models a Xeon's cycles for a span of weights, with AMX and on the vector units alone."""

import re
import subprocess
from collections.abc import Iterator
from typing import IO

import numpy as np

from bench.amx import listing
from bench.amx.core import Core, Executed
from bench.contenders import BenchError
from bench.markdown import markdown_table
from bench.stock import BUILD

TYPES = ("Q4_0", "Q8_0", "Q4_K", "Q6_K")
TOKENS = (16, 19, 32, 128)
PROGRAM = BUILD / "hexloom-amx-trace"
# As trace.cpp has them.
SPANS_IN_STRIP = 2
SNAPSHOT_WORDS = 18
INSTRUCTION, ROWS = 16, 17
# The weights, and what is prefetched beyond them. A strip's product touches nothing else there.
WEIGHT_BYTES = 1 << 16


class Traces:
    def __init__(self) -> None:
        self.texts, functions = listing.read(PROGRAM, "avx512vnni")
        products = re.compile(r"::multiply_(blocks|quantised|on_amx)\(")
        self.products = [address for address, name in functions.items() if products.search(name)]

    def _executed(self, snapshot: list[int]) -> Executed:
        # What the C library does for the kernels, such as a copy, is taken to cost a cycle a step.
        instruction = listing.decode(self.texts.get(snapshot[INSTRUCTION], "incq\t%r11"))
        if not (at := instruction.address):
            return Executed(instruction, 0, 0, 0)
        base = at.displacement + (0 if at.base is None else snapshot[at.base])
        index = 0 if at.index is None else snapshot[at.index] * at.scale
        if snapshot[ROWS]:
            return Executed(instruction, base, index, snapshot[ROWS])
        return Executed(instruction, base + index, 0, 0)

    def strips(self, snapshots: np.ndarray) -> Iterator[list[Executed]]:
        """Each strip's product, from its call to its return."""
        stack = snapshots[:, listing.STACK_POINTER]
        end = 0
        for start in np.flatnonzero(np.isin(snapshots[:, INSTRUCTION], self.products)):
            if start >= end:
                end = int(start + np.argmax(stack[start:] > stack[start]))
                yield [self._executed(snapshot) for snapshot in snapshots[start:end].tolist()]

    def read(self, source: IO[bytes]) -> tuple[list[list[Executed]], range]:
        """The next case's strips, and where its weights lie."""
        if not (header := source.read(16)):
            raise BenchError("the kernels did not give the right products")
        count, weights = np.frombuffer(header, np.int64).tolist()
        snapshots = np.frombuffer(source.read(count * SNAPSHOT_WORDS * 8), np.int64)
        strips = list(self.strips(snapshots.reshape(count, SNAPSHOT_WORDS)))
        return strips, range(weights, weights + WEIGHT_BYTES)


def span_cycles(strips: list[list[Executed]], weights: range, *, renames_tiles: bool) -> float:
    """The first strip fills the caches and starts the prefetching."""
    core = Core(weights, renames_tiles=renames_tiles)
    ends = []
    for strip in strips:
        for step in strip:
            core.execute(step)
        ends.append(core.retired)
    return (ends[-1] - ends[0]) / (len(strips) - 1) / SPANS_IN_STRIP


def markdown() -> str:
    build = ["cmake", "--build", str(BUILD), "--target", PROGRAM.name]
    subprocess.run(build, stdout=subprocess.DEVNULL, check=True)
    traces = Traces()
    cases = [(kind, str(tokens)) for kind in TYPES for tokens in TOKENS]
    arguments = [part for case in cases for unit in ("vectors", "amx") for part in (*case, unit)]
    cells = []
    with subprocess.Popen([str(PROGRAM), *arguments], stdout=subprocess.PIPE) as process:
        assert process.stdout
        for _ in cases:
            vectors = span_cycles(*traces.read(process.stdout), renames_tiles=True)
            trace = traces.read(process.stdout)
            worst, best = (span_cycles(*trace, renames_tiles=way) for way in (False, True))
            cells.append(f"{vectors:,.0f}: {vectors / worst:.1f} to {vectors / best:.1f}")
    head = ["Cycles without AMX: speed-up", *(f"{tokens} tokens" for tokens in TOKENS)]
    rows = [[kind, *cells[at * len(TOKENS) :][: len(TOKENS)]] for at, kind in enumerate(TYPES)]
    return markdown_table(head, rows)
