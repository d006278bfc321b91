"""A real model on a shipped library, with every path on: a prompt, and then generated tokens."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.stock import BUILD, environment
from tests.e2e.divergence import ALLOWED_RATIO, TEXT
from tests.e2e.models import gpt2_with_f16_head, text_model
from tests.e2e.phone import PHONE, paths_of
from tests.e2e.programs import Programs
from tests.npu.suite import Subject, expected_paths

PROMPT = 64
GENERATED = 8
_PARTS = {"prompt": slice(PROMPT), "generated": slice(PROMPT, None)}
MODELS: dict[str, Callable[[Path], Path]] = {
    "text": lambda _folder: text_model("Q4_0"),
    "outliers": lambda folder: gpt2_with_f16_head("Q4_0", folder),
}


def _run(
    model: Path, device: str, tokens: list[int], **settings: str
) -> tuple[NDArray[np.float64], str]:
    """The logarithms of each token's probabilities, and the log."""
    arguments = [BUILD / "hexloom-generate", model, device, PROMPT, GENERATED, *tokens]
    ran = subprocess.run(
        list(map(str, arguments)),
        env=environment(plugin=device != "CPU", **settings),
        input=" ".join(TEXT.read_text().split()).encode(),
        capture_output=True,
    )
    log = ran.stderr.decode(errors="replace")
    assert ran.returncode == 0, log[-3000:]
    logits = np.frombuffer(ran.stdout, np.float32).reshape(PROMPT + GENERATED, -1).astype(float)
    logits -= logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)), log


@dataclass(frozen=True)
class Verdict:
    """The KL divergence at each token."""

    npu: NDArray[np.float64]
    cpu: NDArray[np.float64]

    @property
    def passes(self) -> bool:
        return all(
            0 < self.npu[part].mean() <= ALLOWED_RATIO * self.cpu[part].mean()
            for part in _PARTS.values()
        )

    def __str__(self) -> str:
        return "; ".join(
            f"{name} {self.npu[part].mean():.2g} against {self.cpu[part].mean():.2g}"
            for name, part in _PARTS.items()
        )


class Gate:
    """The reference is the same weights in F32. All devices get the tokens that it generates."""

    def __init__(self, model: Path, folder: Path) -> None:
        expanded = folder / "expanded.gguf"
        Programs("CPU").run("llama-quantize", "--allow-requantize", model, expanded, "F32")
        self.model = model
        self.reference, _ = _run(expanded, "CPU", [])
        expanded.unlink()
        self.tokens: list[int] = list(self.reference[PROMPT - 1 : -1].argmax(axis=1))
        self.cpu, _ = self._divergence("LOOM0", HEXLOOM_TARGET="cpu")

    def _divergence(self, device: str, **settings: str) -> tuple[NDArray[np.float64], str]:
        theirs, log = _run(self.model, device, self.tokens, **settings)
        assert f"{device} ran" in log, log[-3000:]
        return (np.exp(self.reference) * (self.reference - theirs)).sum(axis=1), log

    def judge(self, subject: Subject) -> Verdict:
        chip = {
            "STAND_IN_VERSION": subject.machine,
            "STAND_IN_LIBRARIES": str(subject.folder),
        }
        npu, log = self._divergence("HTP0", **PHONE, **chip, HEXLOOM_VERBOSE="1")
        assert paths_of(log) == expected_paths(subject.library, subject.machine), log[-3000:]
        assert subject.library == "scalar" or "|matmul-hmx" in log, "the prompt is not on HMX"
        return Verdict(npu, self.cpu)
