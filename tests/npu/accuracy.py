"""A real model on a shipped library, with every path on."""

from dataclasses import dataclass
from pathlib import Path

from bench.stock import f16_head_model, text_model
from tests.e2e.divergence import ALLOWED_RATIO, Trial
from tests.e2e.phone import ALL_PATHS, PHONE, paths_of
from tests.e2e.programs import Programs

HOST = Programs("LOOM0", {"HEXLOOM_TARGET": "cpu"})


def gate_models() -> list[Path]:
    """GPT-2 has outliers. A quantised output head would hide all its other error."""
    return sorted({text_model("Q4_0"), f16_head_model("Q4_0")})


@dataclass(frozen=True)
class Divergences:
    npu: float
    cpu: float

    @property
    def passes(self) -> bool:
        return 0 < self.npu <= ALLOWED_RATIO * self.cpu
