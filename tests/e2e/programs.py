"""Runs stock programs, with or without the plug-in."""

import re
import shlex
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

from bench.stock import STOCK_BIN, environment

HANG_SECONDS = 3600
ATTEMPTS = 8


@dataclass(frozen=True)
class Programs:
    """The programs of build/stock/bin in one environment, and the device that they should use."""

    device: str
    settings: dict[str, str] = field(default_factory=dict)

    def with_settings(self, **settings: str) -> "Programs":
        return replace(self, settings=self.settings | settings)

    def run(
        self, program: str | Path, *arguments: str | int | Path, check: bool = True, until: str = ""
    ) -> subprocess.CompletedProcess[str]:
        """llama.cpp exits without waiting for its logger, so a busy machine may lose the last
        lines of a log. The program runs again if its log does not get as far as `until`."""
        command = [str(STOCK_BIN / program), *map(str, arguments)]
        for _ in range(ATTEMPTS):
            result = subprocess.run(
                command,
                env=environment(plugin=self.device != "CPU", **self.settings),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=HANG_SECONDS,
                check=False,
            )
            if result.returncode or re.search(until, result.stderr):
                break
        if check and result.returncode:
            raise AssertionError(
                f"{shlex.join(command)} ended with {result.returncode}:\n"
                f"{result.stdout[-4000:]}{result.stderr[-4000:]}"
            )
        return result

    def complete(
        self, model: Path, prompt: str, tokens: int, *arguments: str | int, until: str = ""
    ) -> subprocess.CompletedProcess[str]:
        """Greedy generation, without the prompt in its output."""
        options = f"-n {tokens} -c 256 --temp 0 --no-display-prompt".split()
        return self.run(
            "llama-completion", "-m", model, "-p", prompt, *options, *arguments, until=until
        )
