"""Models the cycles of whole matmuls on Arm cores, for Hexloom and for stock's kernels."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.contenders import BenchError
from bench.markdown import markdown_table
from bench.neon import mca, stream
from bench.stock import BUILD, ROOT, STOCK_BIN, environment

ROWS, COLUMNS = 512, 1024
TYPES = ["q4_0", "q8_0", "iq4_nl", "q4_K", "q5_K", "q6_K"]
TOKENS = (1, 8, 64)
ARM_BUILD = BUILD / "aarch64"
PROGRAM = ARM_BUILD / "hexloom-matmuls"

Case = tuple[str, int]


@dataclass(frozen=True)
class InstructionSet:
    processor: str  # qemu's
    variant: str  # stock's build for it
    cores: dict[str, str]  # LLVM's models of those that would take this set, by their headings


# With 128-bit vectors, stock's build that has SVE takes the same NEON kernels as a phone's.
# docs/host-kernels.md says which cores each model stands for.
SETS = [
    InstructionSet(
        "cortex-a76",
        "armv8.2_2",
        {"A55": "cortex-a55", "N1": "neoverse-n1", "V1": "neoverse-v1", "Cyclone": "cyclone"},
    ),
    InstructionSet(
        "max,sve-default-vector-length=16",
        "armv8.6_1",
        {"A510": "cortex-a510", "N2": "neoverse-n2", "V2": "neoverse-v2"},
    ),
]


def _prepare() -> Path:
    """Builds the plug-in and the program. Gives the folder of Arm libraries."""
    system = Path(subprocess.check_output([ROOT / "scripts" / "setup-arm"], text=True).rstrip("\n"))
    libraries = sorted(system.glob("usr/lib/aarch64-linux-gnu/libggml*.so.?"))
    compiler = ["clang++-19", "--target=aarch64-linux-gnu", "-fuse-ld=lld", "-std=c++20", "-O2"]
    compiler += ["-Wl,--allow-shlib-undefined", f"-I{BUILD / 'stock' / 'include'}"]
    for command in (
        ["cmake", "--preset", "aarch64", "--no-warn-unused-cli"],
        ["cmake", "--build", "--preset", "aarch64"],
        [*compiler, "bench/neon/matmuls.cpp", *map(str, libraries), "-o", str(PROGRAM)],
    ):
        subprocess.run(command, cwd=ROOT, stdout=subprocess.DEVNULL, check=True)
    return system


def executed(
    system: Path, processor: str, library: Path, cases: list[Case]
) -> list[list[stream.Stretch]]:
    command = [str(STOCK_BIN / "qemu-aarch64"), "-cpu", processor, "-L", str(system)]
    command += ["-d", "in_asm,exec,nochain", "-D", "/dev/stdout", str(PROGRAM), str(library)]
    command += [str(ROWS), str(COLUMNS), *(str(part) for case in cases for part in case)]
    settings = environment(plugin=False, HEXLOOM_TARGET="cpu")
    with subprocess.Popen(
        command, env=settings, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        runs = [stream.stretches(run) for run in stream.between_marks(process.stdout or [])]
    if process.returncode or len(runs) != len(cases):
        raise BenchError(f"{library.name} did not give the right products under qemu")
    return runs


def per_tile(
    system: Path, isa: InstructionSet, library: Path, cases: list[Case]
) -> list[list[float]]:
    """For each case and core, the cycles of one 32x32 tile and token."""
    tiles = ROWS * COLUMNS // 1024
    runs = executed(system, isa.processor, library, cases)
    return [
        [cycles / tiles / tokens for cycles in mca.cycles(run, list(isa.cores.values()))]
        for run, (_, tokens) in zip(runs, cases, strict=True)
    ]


def markdown(types: list[str]) -> str:
    system = _prepare()
    cases = [(kind, tokens) for kind in types or TYPES for tokens in TOKENS]
    jobs = [
        (isa, library)
        for isa in SETS
        for library in (
            ARM_BUILD / "libggml-hexloom.so",
            *system.rglob(f"libggml-cpu-{isa.variant}.so"),
        )
    ]
    with ThreadPoolExecutor() as pool:
        cycles = list(pool.map(lambda job: per_tile(system, job[0], job[1], cases), jobs))
    headings = ["Hexloom / stock", "Tokens", *(core for isa in SETS for core in isa.cores)]
    rows = []
    for at, (kind, tokens) in enumerate(cases):
        cells = [
            f"{own:.0f} / {other:.0f}"
            for ours, stock in zip(cycles[::2], cycles[1::2], strict=True)
            for own, other in zip(ours[at], stock[at], strict=True)
        ]
        rows.append([kind.upper(), str(tokens), *cells])
    return markdown_table(headings, rows)
