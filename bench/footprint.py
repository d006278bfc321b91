"""How much memory a process holds, mapped pages included."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path


def _bytes_in(file: str, field: str) -> int:
    """0 for a process that has ended."""
    with suppress(ProcessLookupError):
        for kibibytes in re.findall(rf"^{field}:\s*(\d+) kB", Path(file).read_text(), re.MULTILINE):
            return 1024 * int(kibibytes)
    return 0


def run_with_peak(
    command: Sequence[str | Path], env: dict[str, str] | None = None
) -> tuple[subprocess.CompletedProcess[str], int]:
    """With its peak of resident bytes. That of our own `wait4` would count this process's too."""
    with tempfile.NamedTemporaryFile("r") as kibibytes:
        timed = ["time", "--quiet", "--format=%M", "--output", kibibytes.name, *command]
        ran = subprocess.run(timed, env=env, capture_output=True, text=True, errors="replace")
        return ran, 1024 * int(kibibytes.read())


def peak_resident_bytes(command: Sequence[str], env: dict[str, str]) -> int:
    ran, peak = run_with_peak(command, env)
    ran.check_returncode()
    return peak


def proportional_bytes(pid: int) -> int:
    """Each page is divided among the processes that share it."""
    return _bytes_in(f"/proc/{pid}/smaps_rollup", "Pss")
