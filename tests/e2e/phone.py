"""Settings under which programs find tests/stand_in in place of a phone."""

import re

from bench.stock import BUILD, STAND_IN
from tests.e2e.programs import Programs

EXECUTOR = BUILD / "hexloom-executor"
PHONE = {"LD_LIBRARY_PATH": str(STAND_IN), "HEXLOOM_TARGET": "hexagon"}
DMA = {"DMA", "DMA bypass"}
HMX = {"HMX", "HMX int8"}
ALL_PATHS = {"qfloat"} | DMA | HMX


def start_up(fault: str = "", version: int = 73, /, **settings: str) -> str:
    """The log of a program that opens the NPU and lists its devices."""
    chip = {"STAND_IN_FAULT": fault, "STAND_IN_VERSION": f"8c{version}"}
    result = Programs("HTP0", PHONE | chip | settings).run("llama-bench", "--list-devices")
    assert "stand-in complains" not in result.stderr
    return result.stderr + result.stdout


def paths_of(log: str, device: str = "HTP0") -> set[str]:
    """The optional paths that a device of that log uses."""
    found = re.search(rf"{device}:? .?Hexagon v\d+ \(\d+ workers, \d+ KiB of VTCM(.*?)\)", log)
    assert found, log
    return set(found[1].split(", ")[1:])
