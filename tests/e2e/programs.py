"""Runs stock programs, with or without the plug-in."""

import shlex
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

from bench.stock import BUILD, STOCK_BIN, environment

HANG_SECONDS = 3600
DRAIN_LOG = BUILD / "tests" / "libdrain-log.so"


@dataclass(frozen=True)
class Programs:
    """The programs of build/stock/bin in one environment, and the device that they should use."""

    device: str
    settings: dict[str, str] = field(default_factory=dict)

    def with_settings(self, **settings: str) -> "Programs":
        return replace(self, settings=self.settings | settings)

    def run(
        self, program: str | Path, *arguments: str | int | Path, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        command = [str(STOCK_BIN / program), *map(str, arguments)]
        result = subprocess.run(
            command,
            env=environment(
                plugin=self.device != "CPU", LD_PRELOAD=str(DRAIN_LOG), **self.settings
            ),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=HANG_SECONDS,
            check=False,
        )
        if check and result.returncode:
            raise AssertionError(
                f"{shlex.join(command)} ended with {result.returncode}:\n"
                f"{result.stdout[-4000:]}{result.stderr[-4000:]}"
            )
        return result

    def complete(
        self, model: Path, prompt: str, tokens: int, *arguments: str | int
    ) -> subprocess.CompletedProcess[str]:
        """Greedy generation, without the prompt in its output."""
        options = f"-n {tokens} -c 256 --temp 0 --no-display-prompt".split()
        return self.run("llama-completion", "-m", model, "-p", prompt, *options, *arguments)
