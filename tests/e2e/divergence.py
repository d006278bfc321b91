"""The error that a backend adds to a quantised model.

The reference is the same quantised file expanded to F32, so that the KL divergence shows the
backend's own error and not that of the weights.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from tests.e2e.programs import Programs

TEXT = Path("/usr/share/common-licenses/GPL-3")  # on every Debian system
ALLOWED_RATIO = 1.25
# The third column of the running table; a short run prints no summary.
KL_COLUMN = re.compile(r"\S+ ±\s+\S+\s+\S+ ±\s+\S+\s+(\S+) ±\s+\S+\s+\S+ ±\s+\S+ %")


@dataclass(frozen=True)
class Trial:
    """A quantised model, and the logits of the same weights in F32."""

    model: Path
    logits: Path
    windows: list[str]

    @staticmethod
    def of(stock: Programs, model: Path, folder: Path, tokens: int, chunks: int) -> "Trial":
        """The second half of each chunk of so many tokens is scored."""
        trial = Trial(
            model, folder / "logits", f"-c {tokens} -b {tokens} --chunks {chunks}".split()
        )
        expanded = folder / "expanded.gguf"
        stock.run("llama-quantize", "--allow-requantize", model, expanded, "F32")
        options = ["--kl-divergence-base", str(trial.logits), *"-fa off -ctk f32 -ctv f32".split()]
        stock.run("llama-perplexity", "-m", expanded, "-f", TEXT, *trial.windows, *options)
        expanded.unlink()
        return trial

    def run(self, programs: Programs, *more: str, working: int = 0) -> tuple[float, str]:
        """The mean KL divergence, and the log. At least so many devices must have worked."""
        options = ["--kl-divergence", "--kl-divergence-base", str(self.logits), "-fa", "on"]
        options += ["-v", "-fit", "off", "--no-warmup", *self.windows, *more]
        result = programs.run("llama-perplexity", "-m", self.model, *options)
        log = result.stdout + result.stderr
        assert len(working_devices(log)) >= working, log[-4000:]
        return float(KL_COLUMN.findall(log)[-1]), log


def working_devices(log: str) -> set[str]:
    return set(re.findall(r"hexloom: (\S+) ran [1-9]", log))
