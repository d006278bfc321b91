"""Which of a library's packets have run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.hexagon_code import Function, Packet, disassemble

_LEAVES = re.compile(r"jump|call|dealloc_return|endloop|trap")


def executed(record: Path) -> set[int]:
    """The addresses in one of the executor's files of STAND_IN_COVERAGE."""
    marks = record.read_bytes() if record.exists() else b""
    return {4 * found.start() for found in re.finditer(b"\1", marks)}


def kernels_of(library: Path) -> list[Function]:
    """The functions that are compiled for the vector unit."""
    return [each for each in disassemble(library) if "hexloom::hvx::" in each.name]


def _blocks(function: Function) -> Iterator[list[Packet]]:
    """Runs of packets that are entered only at the first, and left only after the last."""
    targets = {to for _, to in function.addresses(r"(?:jump(?::n?t)? |loop[01]\()")}
    block: list[Packet] = []
    for packet in function.packets:
        if block and (packet.address in targets or _LEAVES.search(block[-1].text)):
            yield block
            block = []
        block.append(packet)
    yield block


@dataclass(frozen=True)
class Coverage:
    functions: list[Function]
    addresses: set[int]

    def share(self) -> float:
        packets = [packet for each in self.functions for packet in each.packets]
        return sum(packet.address in self.addresses for packet in packets) / len(packets)

    def report(self) -> str:
        """The basic blocks that never ran, by function, starting with the one that missed most."""
        entries = []
        for function in self.functions:
            blocks = [each for each in _blocks(function) if each[-1].address not in self.addresses]
            missed = sum(packet.address not in self.addresses for packet in function.packets)
            lines = [f"    {block[0].address:x}: {len(block)} packets\n" for block in blocks]
            heading = f"{missed} of {len(function.packets)} packets in {function.name}\n"
            entries += [(-missed, heading + "".join(lines))] if missed else []
        return "".join(text for _, text in sorted(entries))
