"""Runs a program on the executor, and reads what the device library executed."""

import os
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from bench.contenders import BenchError
from bench.stock import BUILD, PLUGIN, ROOT, STAND_IN, environment

_Result = TypeVar("_Result")
# The rows of src/host/machine/costs.h.
MACHINES = ("v68", "v68-large", "v69", "v73", "v73-small", "v75", "v79", "v81")


@dataclass(frozen=True)
class Chip:
    machine: str = "v79"
    vtcm_scalar_cycles: int = 0  # 0 for the table's
    build: Path = BUILD
    settings: tuple[tuple[str, str], ...] = ()  # environment variables


@dataclass
class Counts:
    """A key is the name of a total, or of a group and its member, as in `kind/scalar`."""

    chip: dict[str, int]
    values: dict[str, float] = field(default_factory=dict)

    def __getitem__(self, name: str) -> float:
        return self.values.get(name, 0)

    def group(self, prefix: str) -> dict[str, float]:
        pairs = [(key.partition("/"), value) for key, value in self.values.items()]
        chosen = [(key[2], value) for key, value in pairs if key[:2] == (prefix, "/") and value]
        return dict(sorted(chosen, key=lambda pair: -pair[1]))

    def plus(self, other: "Counts", times: float = 1) -> "Counts":
        keys = self.values | other.values
        return Counts(self.chip, {key: self[key] + times * other[key] for key in keys})

    @property
    def packets(self) -> float:
        return sum(self.group("packets").values())

    @property
    def vtcm_scalar_loads(self) -> float:
        return sum(self.group("loads").values())

    @property
    def seconds(self) -> float:
        """Modelled."""
        return self["ticks"] / self.chip["ticks_per_microsecond"] / 1e6

    @property
    def overhead_seconds(self) -> float:
        """The part of that for calls and flushes, which would hide a small op's own time."""
        return self["overhead_ticks"] / self.chip["ticks_per_microsecond"] / 1e6

    def roof_seconds(self, size: float) -> float:
        """For DMA to read this many bytes."""
        return size / self.chip["dma_megabytes_per_second"] / 1e6


def in_parallel(function: Callable[..., _Result], jobs: Sequence[tuple[Any, ...]]) -> list[_Result]:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(lambda job: function(*job), jobs))


def _short(name: str) -> str:
    """A function's name without namespaces, result and parameters."""
    name = re.sub(r"\(anonymous namespace\)::|hexloom::|hvx::|npu::", "", name)
    while (shorter := re.sub(r"\([^()]*\)( const)?", "", name)) != name:
        name = shorter
    return re.sub(r"^(void|auto|bool|float|unsigned int) ", "", name)


def _read(text: str) -> Counts:
    """The format is that of tests/executor/counts.h."""
    chip: dict[str, int] = {}
    values: Counter[str] = Counter()
    for line in text.splitlines():
        key, number = line.split("\t")
        group, _, member = key.partition("/")
        if group == "chip":
            chip[member] = int(number)
        else:
            values[f"{group}/{_short(member)}" if member else key] += int(number)
    return Counts(chip, dict(values))


def count(command: Sequence[str | Path], chip: Chip) -> Counts:
    """What a program of counted_run.h runs on HTP0. It fails unless its result is right."""
    with tempfile.TemporaryDirectory() as folder:
        counts = Path(folder) / "counts"
        cycles = chip.vtcm_scalar_cycles
        settings = {
            "GGML_BACKEND_PATH": str(chip.build / PLUGIN.name),
            "HEXLOOM_TARGET": "hexagon,cpu",
            "HEXLOOM_FASTRPC_DIR": str(STAND_IN),
            "HEXLOOM_OPQUEUE": "1",
            "HEXLOOM_TIMEOUT": "3600",
            "STAND_IN_VERSION": chip.machine,
            "STAND_IN_COSTS": f"vtcm_scalar_cycles={cycles}" if cycles else "",
            "STAND_IN_COUNTS": str(counts),
        }
        variables = environment(plugin=False, **settings | dict(chip.settings))
        ran = subprocess.run(command, env=variables, cwd=ROOT, capture_output=True, text=True)
        faulty = re.search("fails the self-test|stand-in complains", ran.stderr)
        if ran.returncode != 0 or faulty or not counts.exists():
            raise BenchError(f"the run that was to be counted failed:\n{ran.stderr[-3000:]}")
        return _read(counts.read_text())
