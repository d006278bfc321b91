"""The target auto on the stand-in, and profiles that a test has changed."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.stock import STAND_IN
from tests.e2e.programs import Programs


@dataclass(frozen=True)
class Phone:
    """A stand-in with a folder of profiles, which holds at most one."""

    folder: Path

    def programs(self, **more: str) -> Programs:
        own = {"LD_LIBRARY_PATH": str(STAND_IN), "HEXLOOM_PROFILE_DIR": str(self.folder)}
        return Programs("HTP0", own | {"STAND_IN_FIRMWARE": "1"} | more)

    def start(self, **more: str) -> str:
        result = self.programs(**more).run("llama-bench", "--list-devices")
        assert "stand-in complains" not in result.stderr
        assert "HTP0: Hexagon" in result.stdout, result.stderr
        return result.stderr + result.stdout

    @property
    def file(self) -> Path:
        (file,) = self.folder.iterdir()
        return file

    def profile(self) -> Any:
        return json.loads(self.file.read_text())["profile"]

    def settle(self, host: dict[str, float] | None = None, **npu: object) -> None:
        """Has the profile taken for that of an idle machine, which one that runs tests is not."""
        profile = self.profile() | {"under_load": False}
        profile["host"] |= host or {}
        profile["npu"] |= npu
        self.file.write_text(json.dumps({"profile": profile}))

    def give_prompts_to_the_npu(self) -> None:
        """And single tokens to the host."""
        self.start()
        host = {"gemv_rate": 1e3, "core_gemv_rate": 1e3, "gemm_rate": 200.0}
        host |= {"float_gemm_rate": 200.0, "stage_microseconds": 1e-3}
        self.settle(host, costs={}, gemv_rate=40, gemm_rate=2e3, gemv_factor=1, gemm_factor=1)


def graphs_by_engine(log: str) -> tuple[int, int]:
    """Those of the NPU and of the host, in all contexts."""
    counts = re.findall(r"gave (\d+) graphs to the NPU and (\d+) to the host", log)
    return sum(int(npu) for npu, _ in counts), sum(int(host) for _, host in counts)
