"""Cycles of executed Arm code, by llvm-mca: every load hits, and every branch is predicted."""

import re
import subprocess

from bench.contenders import BenchError
from bench.neon.stream import Stretch

TARGET = ["-mattr=+v8.6a,+dotprod,+i8mm,+fullfp16,+sve2,+mops"]


def assembly(stretch: Stretch) -> str:
    """Calls and returns become plain branches, since the callee's instructions follow them."""
    text = subprocess.check_output(
        ["llvm-mc-19", "--disassemble", "-triple=aarch64", *TARGET],
        input=" ".join(map(hex, stretch.code)),
        text=True,
    )
    return re.sub(r"^\t(bl|blr|ret)\b.*", "\tb #4", text.replace("\t.text\n", ""), flags=re.M)


def cycles_per_instruction(listings: list[str], core: str) -> list[float]:
    command = ["llvm-mca-19", "-mtriple=aarch64", f"-mcpu={core}", *TARGET, "-iterations=1"]
    command += ["-all-views=false", "-summary-view", "-skip-unsupported-instructions=lack-sched"]
    regions = "".join(f"# LLVM-MCA-BEGIN\n{listing}# LLVM-MCA-END\n" for listing in listings)
    report = subprocess.run(command, input=regions, capture_output=True, text=True, check=True)
    found = re.findall(r"^Instructions: +(\d+)\nTotal Cycles: +(\d+)", report.stdout, re.M)
    rates = []
    for listing, (instructions, cycles) in zip(listings, found, strict=True):
        # A model may lack a rare instruction, such as an atomic one, but none of a hot loop.
        if int(instructions) < 0.98 * listing.count("\n"):
            raise BenchError(f"LLVM's model of {core} lacks instructions that a matmul needs")
        rates.append(int(cycles) / int(instructions))
    return rates


def cycles(stretches: list[Stretch], cores: list[str]) -> list[float]:
    """Of all that the stretches stand for, on each core."""
    listings = [assembly(stretch) for stretch in stretches]
    return [
        sum(
            rate * stretch.stands_for
            for rate, stretch in zip(cycles_per_instruction(listings, core), stretches, strict=True)
        )
        for core in cores
    ]
