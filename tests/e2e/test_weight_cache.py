"""The weight cache under llama.cpp, and `hexloom cache`."""

import os
import shutil
from pathlib import Path

from bench.stock import model_file
from tests.e2e.programs import Programs
from tests.e2e.tool import run_tool


def test_the_command_lists_and_clears_what_llama_cpp_has_cached(
    hexloom: Programs, tmp_path: Path
) -> None:
    model = Path(shutil.copy(model_file("gpt2", "Q8_0"), tmp_path / "model.gguf"))
    folder = tmp_path / "wc"
    settings = {"HOME": str(tmp_path), "HEXLOOM_WEIGHT_CACHE": "~/wc"}
    assert "holds nothing" in run_tool("cache", **settings).stdout

    cached = hexloom.with_settings(HEXLOOM_WEIGHT_CACHE_SIZE="60M", **settings)
    run = cached.complete(model, "1, 2, 3, 4, 5,", 2, "-no-cnv", "--no-warmup")
    assert run.stdout.strip() == "6,"
    assert run.stderr.count("raise HEXLOOM_WEIGHT_CACHE_SIZE") == 1
    listed = run_tool("cache", HEXLOOM_WEIGHT_CACHE_SIZE="60M", **settings).stdout.splitlines()
    size = sum(file.stat().st_size for file in folder.iterdir()) / 2**20
    assert 50 < size <= 60
    assert listed[0].split() == [f"{size:.1f}", "MiB", "current", str(model)]
    assert listed[1] == f"{folder} holds {size:.1f} MiB, and its limit is 60.0 MiB."

    os.utime(model)
    assert " changed " in run_tool("cache", "list", **settings).stdout
    model.unlink()
    assert " missing " in run_tool("cache", "--folder", folder).stdout

    (folder / "notes").write_text("not the cache's")
    assert f"Removed {size:.1f} MiB" in run_tool("cache", "clear", **settings).stdout
    assert [file.name for file in folder.iterdir()] == ["notes"]


def test_the_command_says_that_there_is_no_cache() -> None:
    result = run_tool("cache", HEXLOOM_WEIGHT_CACHE="off")
    assert result.returncode == 1
    assert "set HEXLOOM_WEIGHT_CACHE" in result.stderr
