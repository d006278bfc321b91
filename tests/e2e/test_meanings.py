"""A ggml whose structs are as we know them, and whose ops may not be."""

import re
import subprocess
from pathlib import Path

import pytest

from bench.stock import STOCK_BIN, model_file
from tests.e2e.programs import DRAIN_LOG, Programs

LIBRARY = (STOCK_BIN.parent / "lib" / "libggml-base.so").resolve()


def complete(device: str, library: Path, cache: Path) -> subprocess.CompletedProcess[str]:
    """With `library` in place of ggml's own, whose name for the system's loader it has."""
    programs = Programs(device, {"XDG_CACHE_HOME": str(cache), "HEXLOOM_VERBOSE": "1"})
    return programs.run(
        "/usr/bin/env",
        f"LD_PRELOAD={DRAIN_LOG}:{library}",
        STOCK_BIN / "llama-completion",
        *("-m", model_file("gpt2", "Q8_0"), "-p", "Monday, Tuesday, Wednesday,"),
        *"-n 6 -c 64 -t 1 --temp 0 -no-cnv --no-warmup -v -fit off -dev".split(),
        "none" if device == "CPU" else device,
    )


def checked(result: subprocess.CompletedProcess[str]) -> set[str]:
    return set(re.findall(r"checked (.+) against the CPU backend", result.stderr))


def test_an_op_with_another_meaning_is_left_to_the_cpu_backend(tmp_path: Path) -> None:
    """The patch swaps two names, so the op that is called TANH computes GELU. It comes after the
    same file has passed, and changes neither its size nor its version."""
    library = tmp_path / LIBRARY.name
    library.write_bytes(LIBRARY.read_bytes())
    right = complete("CPU", library, tmp_path).stdout
    assert "Thursday, Friday" in right

    first, second = (complete("LOOM0", library, tmp_path) for _ in range(2))
    assert {"GELU", "NORM", "MUL_MAT of q8_0"} <= checked(first)
    assert checked(second) == set(), "this ggml is known by now"
    assert first.stdout == second.stdout == right
    assert "another meaning" not in first.stderr

    swap = {b"GELU": b"TANH", b"TANH": b"GELU"}
    patched, count = re.subn(
        rb"(?<=\0)(GELU|TANH)(?=\0)", lambda m: swap[m[0]], LIBRARY.read_bytes()
    )
    assert count == 2
    library.write_bytes(patched)
    for _ in range(2):
        result = complete("LOOM0", library, tmp_path)
        assert result.stdout == right
        assert re.findall(r"hexloom: (.+) has another meaning", result.stderr) == ["TANH"]
        assert re.search(r"LOOM0 stage \d+ .*MUL_MAT", result.stderr)


@pytest.mark.parametrize("obstacle", ["a file for a folder", "a damaged list"])
def test_the_check_needs_no_cache(obstacle: str, tmp_path: Path) -> None:
    if obstacle == "a file for a folder":
        (tmp_path / "hexloom").touch()
    else:
        (tmp_path / "hexloom").mkdir()
        (tmp_path / "hexloom" / "checked-ops").write_bytes(bytes(range(256)) * 1000)
    result = complete("LOOM0", LIBRARY, tmp_path)
    assert "GELU" in checked(result)
    assert "Thursday, Friday" in result.stdout
    assert all(file.stat().st_size <= 32 << 10 for file in tmp_path.rglob("*"))
