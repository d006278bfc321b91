"""What the pipeline model needs to know of each instruction of a program."""

import re
import subprocess
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from pathlib import Path

NUMBERS = ["ax", "cx", "dx", "bx", "sp", "bp", "si", "di", *(f"r{n}" for n in range(8, 16))]
STACK_POINTER = NUMBERS.index("sp")


class Port(Enum):
    SCALAR = auto()
    VECTOR = auto()  # either of the two that take 512 bits
    SHIFT = auto()  # one of those
    SHUFFLE = auto()  # the other


# The first pattern that matches an instruction gives its port, micro-operations and latency. These
# are LLVM 19's for Sapphire Rapids, but that it has only one of a Xeon's two multipliers.
ARITHMETIC = [
    (r"vpmulld", Port.VECTOR, 2, 10),
    (r"vcvtph2ps", Port.VECTOR, 2, 8),
    (r"vp(dp|mul|madd)", Port.VECTOR, 1, 5),
    (r"v(fn?m|cvt|mulp|addp|subp)", Port.VECTOR, 1, 4),
    (r"vps(ll|rl|ra)|vpro[lr]", Port.SHIFT, 1, 1),
    (r"vp?(shuf|perm|unpck|broadcast|insert|extract)|vp(mov|cmp)|k", Port.SHUFFLE, 1, 1),
    (r"v", Port.VECTOR, 1, 1),
    (r"i?mul", Port.SCALAR, 1, 3),
    (r"i?div", Port.SCALAR, 4, 12),
    (r"", Port.SCALAR, 1, 1),
]


@dataclass(frozen=True)
class Address:
    displacement: int
    base: int | None  # registers, by their numbers
    index: int | None
    scale: int


@dataclass(frozen=True)
class Instruction:
    name: str
    reads: tuple[str, ...]  # registers, apart from those of the address
    writes: str | None
    address: Address | None
    address_reads: tuple[str, ...]
    loads: bool
    stores: bool
    port: Port
    operations: int  # of arithmetic
    latency: int


def _register(name: str) -> str:
    """One name for all widths of a register."""
    if found := re.fullmatch(r"[xyz](mm\d+)|(r\d+)[bwd]?|[re]?(si|di|sp|bp)l?", name):
        return found[found.lastindex or 0]
    found = re.fullmatch(r"[re]?([abcd])[xlh]", name)
    return f"{found[1]}x" if found else name


def _registers(text: str) -> tuple[str, ...]:
    return tuple(map(_register, re.findall(r"%(\w+)", text)))


def _number(name: str | None) -> int | None:
    return NUMBERS.index(_register(name)) if name and name != "rip" else None


@cache
def decode(text: str) -> Instruction:
    """From AT&T's syntax, in which the destination comes last."""
    name, _, operands = re.sub(r"\s*(#|<).*|^(lock|rep|notrack)\s+", "", text).partition("\t")
    name = name.strip()
    memory = re.search(r"(-?0x\w+)?\((?:%(\w+))?(?:,%(\w+)(?:,(\d))?)?\)", operands)
    if name.startswith("nop"):
        memory, operands = None, ""
    address = memory and Address(
        int(memory[1] or "0", 16), _number(memory[2]), _number(memory[3]), int(memory[4] or 1)
    )
    listed = (operands.replace(memory[0], "@") if memory else operands).split(",")
    only_reads = re.match(r"cmp|test|bt|j|call|push|prefetch|v?u?comi|k(or)?test", name)
    moves = re.match(r"v?mov|vp?broadcast|pop|push|tile", name)
    accumulates = (
        re.match(r"vfn?m|vpdp|vpternlog|vperm[it]2|tdp", name)
        or ("{%k" in listed[-1] and "{z}" not in listed[-1])
        or not (moves or re.match(r"v|k|lea|set", name))
    )
    written = () if only_reads else _registers(listed[-1])[:1]
    reads = _registers(",".join(listed if accumulates or only_reads else listed[:-1]))
    if "xor" in name and len(set(reads)) == 1 and not memory:
        reads, moves = (), re.match("", name)
    stores = "@" in listed[-1] and not only_reads
    port, operations, latency = next(row[1:] for row in ARITHMETIC if re.match(row[0], name))
    free = (moves and "{%k" not in operands and (memory or "broadcast" not in name)) or not operands
    return Instruction(
        name=name,
        reads=reads,
        writes=written[0] if written and not stores else None,
        address=None if name.startswith("lea") else address,
        address_reads=_registers(memory[0]) if memory else (),
        loads=bool(memory) and not name.startswith("lea") and not (stores and moves),
        stores=stores,
        port=port,
        operations=0 if free else operations,
        latency=0 if free else latency,
    )


def read(program: Path, objects: str) -> tuple[dict[int, str], dict[int, str]]:
    """The text of the instructions, and the names of the functions, of a namespace by address."""
    symbols = subprocess.check_output(["llvm-nm-19", "-C", "-S", str(program)], text=True)
    found = re.findall(rf"^(\w+) (\w+) [tTwW] (.*{objects}::.*)", symbols, re.M)
    command = ["llvm-objdump-19", "-d", "--no-show-raw-insn", str(program)]
    command += [f"--start-address={min(int(start, 16) for start, _, _ in found)}"]
    command += [f"--stop-address={max(int(start, 16) + int(size, 16) for start, size, _ in found)}"]
    lines = re.findall(r"^ +(\w+):\s+(.*)", subprocess.check_output(command, text=True), re.M)
    return (
        {int(address, 16): text for address, text in lines},
        {int(start, 16): name for start, _, name in found},
    )
