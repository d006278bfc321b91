"""Reduces the instructions that qemu executed to a few stretches that stand for all of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

# Long enough that filling and draining a core's pipeline is a few percent of the stretch.
STRETCH_INSTRUCTIONS = 2000
# The rarest stretches, this share of the instructions, are taken to run at the others' mean rate.
LEFT_OUT = 0.005


@dataclass(frozen=True, eq=False)
class Block:
    address: int
    code: bytes

    def __len__(self) -> int:
        return len(self.code) // 4


@dataclass(frozen=True)
class Stretch:
    code: bytes  # in the order of execution
    stands_for: float  # so many executed instructions


def between_marks(log: Iterable[bytes]) -> Iterator[list[Block]]:
    """qemu's log lists each block's instructions once, and then names it whenever it runs."""
    blocks: dict[bytes, Block] = {}
    listed = b""
    executed: list[Block] | None = None
    for line in log:
        if line.startswith(b"Trace"):
            _, _, name, state = line.split(b" ", 3)
            if listed:
                blocks[name], listed = Block(int(state.split(b"/")[1], 16), listed), b""
            if not line.endswith(b" count_mark\n"):
                if executed is not None:
                    executed.append(blocks[name])
            elif executed is None:
                executed = []
            else:
                yield executed
                executed = None
        elif line.startswith(b"OBJD-T: "):  # the bytes in hex, from a qemu with no disassembler
            listed += bytes.fromhex(line[8:].decode())
        elif line.startswith(b"0x") and len(words := line.split()) > 1:
            listed += int(words[1], 16).to_bytes(4, "little")


def _cut_at_loops(executed: list[Block]) -> Iterator[tuple[Block, ...]]:
    start = length = 0
    for at, block in enumerate(executed):
        if length >= STRETCH_INSTRUCTIONS and block.address <= executed[at - 1].address:
            yield tuple(executed[start:at])
            start, length = at, 0
        length += len(block)
    yield tuple(executed[start:])


def stretches(executed: list[Block]) -> list[Stretch]:
    """Stretches that run the same blocks are one kind, and the commonest stands for its kind."""
    kinds: dict[frozenset[Block], Counter[tuple[Block, ...]]] = defaultdict(Counter)
    for blocks, times in Counter(_cut_at_loops(executed)).items():
        kinds[frozenset(blocks)][blocks] = times * sum(map(len, blocks))
    total = sum(kind.total() for kind in kinds.values())
    kept: list[tuple[bytes, int]] = []
    covered = 0
    for kind in sorted(kinds.values(), key=Counter.total, reverse=True):
        if covered < total * (1 - LEFT_OUT):
            kept.append((b"".join(block.code for block in kind.most_common(1)[0][0]), kind.total()))
            covered += kind.total()
    return [Stretch(code, count * total / covered) for code, count in kept]
