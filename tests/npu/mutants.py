"""Changes single instructions of a library, to see whether the checks would notice."""

import random
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.hexagon_code import Function
from cmake.add_swiv import with_checksum, without_checksum
from tests.e2e.phone import EXECUTOR
from tests.npu.suite import LIBRARIES, Subject, file_name, version_of

# A word that sets a register from other registers or from memory, and does nothing else.
_ARITHMETIC_OR_LOAD = re.compile(
    r"(?:if \(\S+\) )?[rv]\d+(?::\d+)?(?:\.\w+)* [-+&|^]?= \S*[rv]\d+[^;]*"
)
_MOVE = re.compile(r"= [rv]\d+$")
_HINTS = re.compile(r":nt|\.cur")
_PARSE_BITS = (14, 15)


@dataclass(frozen=True)
class Mutant:
    subject: Subject
    address: int  # of its packet
    description: str


def _is_candidate(instruction: str) -> bool:
    bare = instruction.lstrip("{ \t").partition("}")[0].strip()
    return bool(_ARITHMETIC_OR_LOAD.fullmatch(bare)) and not _MOVE.search(bare)


def _is_change(before: str, after: str) -> bool:
    """A load means the same with a hint for the cache, or for readers in its own packet."""
    return _is_candidate(after) and _HINTS.sub("", before) != _HINTS.sub("", after)


def _read(subject: Subject, address: int) -> list[str]:
    """A packet's instructions, or none if the executor does not know one."""
    version = str(version_of(subject.library))
    command = [str(EXECUTOR), "read", version, str(subject.file), f"{address:x}"]
    ran = subprocess.run(command, capture_output=True, text=True)
    return ran.stdout.rstrip("\n").split("\t")[1:] if ran.returncode == 0 else []


def mutants(
    original: Subject, functions: list[Function], executed: set[int], seed: int, folder: Path
) -> Iterator[Mutant]:
    """Each has one bit flipped, so that an instruction that ran becomes another of its kind."""
    words = [
        (function, packet, packet.address + 4 * i)
        for function in functions
        for packet in function.packets
        for i, instruction in enumerate(packet.instructions)
        if packet.address in executed and _is_candidate(instruction)
    ]
    choose = random.Random(seed)
    content = without_checksum(original.file.read_bytes())
    for function, packet, at in choose.sample(words, len(words)):
        subject = Subject(original.library, folder / f"{at:x}")
        subject.folder.mkdir()
        for other in set(LIBRARIES) - {original.library}:
            (subject.folder / file_name(other)).symlink_to(original.folder / file_name(other))
        before = _read(original, packet.address)
        for bit in choose.sample([bit for bit in range(32) if bit not in _PARSE_BITS], 30):
            changed = bytearray(content)
            changed[at + bit // 8] ^= 1 << bit % 8  # the code lies in the file at its address
            subject.file.write_bytes(with_checksum(bytes(changed)))
            after = _read(subject, packet.address)
            pairs = [pair for pair in zip(before, after, strict=False) if pair[0] != pair[1]]
            if len(after) == len(before) and len(pairs) == 1 and _is_change(*pairs[0]):
                change = f"'{pairs[0][0]}' to '{pairs[0][1]}'"
                yield Mutant(subject, packet.address, f"{change} at {at:x} in {function.name}")
                break
        else:
            shutil.rmtree(subject.folder)
