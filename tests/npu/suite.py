"""The checks that a device library must pass: its self-test, and the C++ tests of the kernels."""

import re
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bench.stock import BUILD, STOCK_BIN, environment
from tests.e2e.phone import ALL_PATHS, DMA, PHONE, paths_of

LIBRARIES = ("scalar", "v68", "v69", "v73", "v75", "v79", "v81")
# Of the matrix unit's modes, by the row of the table of costs.
_LACKING = {"v68": {"HMX"}, "v68-large": {"HMX int8"}, "v69": {"HMX int8"}, "v73-small": {"HMX"}}
SELF_TEST = "the self-test"
_TESTS = BUILD / "hexloom-tests"
# Beside the tests for every target, the suites for the NPU's own kernels.
_MATRIX_SUITES = ("Gemm", "MatrixUnit", "TiledAttention", "Int8Attention", "Qfloat")
_OWN_SUITES = (
    *("Heads", "WideGemm", "ScaledHalves", "SharedAngles", "SharedAttention"),
    *_MATRIX_SUITES,
)
_CHOSEN = ("*/npu", *(f"{suite}.*" for suite in _OWN_SUITES))
# These skip themselves: one needs AMX, and one an op of ggml 1.1.
_LEFT_OUT = ("*OnAmx/npu", "Pieces.KeepTheChosenColumnsOfAMask/npu")
EVERY_KERNEL = f"{':'.join(_CHOSEN)}-{':'.join(_LEFT_OUT)}"


def file_name(library: str) -> str:
    return f"libhexloom_{library}_skel.so"


def version_of(library: str) -> int:
    return 68 if library == "scalar" else int(library[1:])


@cache
def checks() -> list[str]:
    command = [str(_TESTS), "--gtest_list_tests", f"--gtest_filter={EVERY_KERNEL}"]
    variables = environment(plugin=False, TEST_ON_NPU="v73")
    names, suite = [SELF_TEST], ""
    for line in subprocess.check_output(command, env=variables, text=True).splitlines():
        if line.startswith(" "):
            names.append(suite + line.split()[0])
        else:
            suite = line.split()[0]
    return names


def expected_paths(library: str, machine: str) -> set[str]:
    if library == "scalar":
        return DMA
    return ALL_PATHS - _LACKING.get(machine, set())


@dataclass(frozen=True)
class Subject:
    """One library of a folder."""

    library: str
    folder: Path = BUILD
    variant: str = ""  # of the chip, such as "-small"

    @property
    def machine(self) -> str:
        return f"v{version_of(self.library)}{self.variant}"

    @property
    def file(self) -> Path:
        return self.folder / file_name(self.library)

    def failure(self, check: str, seconds: float = 3600, **settings: str) -> str | None:
        """What the check printed, if it failed."""
        settings |= {"STAND_IN_LIBRARIES": str(self.folder), "OMP_WAIT_POLICY": "passive"}
        if check == SELF_TEST:
            command = [str(STOCK_BIN / "llama-bench"), "--list-devices"]
            settings |= PHONE | {"STAND_IN_VERSION": self.machine}
            settings |= {"HEXLOOM_QFLOAT": str(int(self.library != "scalar"))}
        else:
            command = [str(_TESTS), f"--gtest_filter={check}"]
            settings |= {"TEST_ON_NPU": self.library}
        try:
            ran = subprocess.run(
                command,
                env=environment(plugin=check == SELF_TEST, **settings),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            return f"it does not end within {seconds:.0f} seconds"
        log = ran.stdout
        if ran.returncode != 0 or re.search("stand-in complains|fails the self-test", log):
            return log
        if check == SELF_TEST:
            whole = "HTP0:" in log and paths_of(log) == expected_paths(self.library, self.machine)
        else:
            whole = "[       OK ]" in log
        return None if whole else log
