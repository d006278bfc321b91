"""hexloom bench and hexloom doctor. No test here asserts a speed."""

import json
import os
import shutil
import struct
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from gguf import GGUFReader

from bench.hollow_model import hollow_model
from bench.random_model import Shape
from bench.stock import BUILD, PLUGIN
from tests.e2e.phone import PHONE
from tests.e2e.tool import LLAMA_BENCH, TOOL, run_copy, run_tool

BRIEFLY = ("-p", "4", "-n", "2", "-r", "1")


@pytest.fixture(scope="module")
def model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("Jo Doe") / "diary, v2.gguf"
    hollow_model(path, Shape("llama", 1, 64, 64, 2, 2, 32, 64), "F32")
    random = np.random.default_rng(1)
    for tensor in GGUFReader(path, "r+").tensors:
        tensor.data[...] = random.normal(0, 0.2, tensor.data.shape)
    return path


def wrapper(folder: Path, script: str) -> Path:
    """A llama-bench that runs a shell script, in which $real is the stock one."""
    path = folder / "llama-bench"
    path.write_text(f"#!/bin/sh\nreal='{LLAMA_BENCH}'\n{script}\n")
    path.chmod(0o755)
    return path


def by_name(rows: list[Any]) -> dict[str, Any]:
    return {row["name"]: row for row in rows}


def test_a_host_is_measured_without_a_model() -> None:
    result = run_tool("bench")
    assert result.returncode == 0, result.stderr
    assert "Target cpu" in result.stdout
    assert "Q4_0 GEMV" in result.stdout
    assert "Recommendation: Of Hexloom's targets, cpu for generation" in result.stdout
    assert "hexagon" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    "settings", [{"HEXLOOM_TARGET": "emulator"}, PHONE], ids=["emulator", "stand-in"]
)
def test_an_npu_is_measured_and_compared(model: Path, settings: dict[str, str]) -> None:
    personal = {"HEXLOOM_TRACE": str(model.parent / "absent" / "trace"), "HEXLOOM_NHMX": "0"}
    result = run_tool("bench", model, "--json", *BRIEFLY, **settings, **personal)
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads(result.stdout)
    npu = settings["HEXLOOM_TARGET"]
    target = by_name(report["targets"])[npu]
    assert target["emulated"]
    constants = by_name(target["constants"]["rows"])
    assert constants["call_microseconds"]["table"] == 176
    assert all(row["measured"] > 0 for row in constants.values())
    contenders = by_name(report["model"]["contenders"])
    assert list(contenders) == ["stock", npu, "cpu"]
    for name in (npu, "cpu"):
        assert 0 < contenders[name]["logit_error"] < 0.01, "the same bits mean that it did not run"
        assert contenders[name]["generated_tokens_per_second"] > 0
    assert f"{npu}: round 1 of 1" in result.stderr
    assert not [word for word in ("Jo Doe", "diary", str(BUILD)) if word in result.stdout]


@pytest.mark.parametrize(("logit", "name"), [(None, "cpu"), (1e3, "stock"), (np.nan, "stock")])
def test_the_fastest_is_recommended_only_if_it_is_right(
    model: Path, logit: float | None, name: str, tmp_path: Path
) -> None:
    """The wrapper makes up the speeds, and spoils one of the target's logits. It claims no thread,
    so that the machine is never too busy for it."""
    (tmp_path / "logit").write_bytes(b"" if logit is None else struct.pack("f", logit))
    program = wrapper(
        tmp_path,
        f"""rate=${{HEXLOOM_TARGET:+20}}
        "$real" "$@" | sed "s/\\"avg_ts\\": [0-9.]*/\\"avg_ts\\": ${{rate:-10}}/
            s/\\"n_threads\\": [0-9]*/\\"n_threads\\": 0/"
        [ -z "$rate" ] || [ -z "$HEXLOOM_BENCH_LOGITS" ] ||
            dd if={tmp_path}/logit of="$HEXLOOM_BENCH_LOGITS" bs=4 seek=1 conv=notrunc""",
    )
    result = run_tool("bench", model, *BRIEFLY, "--llama-bench", program)
    assert result.returncode == (name == "stock"), result.stderr
    assert ("DIFFER" in result.stdout) == (name == "stock")
    advice = "without Hexloom" if name == "stock" else "Use the target cpu: 2.00 times"
    assert advice in result.stdout.split("Recommendation:")[1]


def test_a_busy_machine_gets_no_ratio(model: Path) -> None:
    """The command has one core, and shares it with a loop."""
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    with subprocess.Popen([*one_core, "sh", "-c", "while :; do :; done"]) as loop:
        try:
            words = [*one_core, TOOL, "bench", model, *BRIEFLY, "--json", "--", "-t", "1"]
            result = run_copy(Path("/usr/bin/env"), *map(str, words))
        finally:
            loop.kill()
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["recommendation"]["name"] is None
    assert "too busy" in report["recommendation"]["advice"]
    assert by_name(report["targets"])["cpu"]["too_busy"]


def test_an_npu_that_does_not_start_is_not_called_emulated() -> None:
    result = run_tool("bench", "--json", **PHONE, STAND_IN_FAULT="no-device")
    target = by_name(json.loads(result.stdout)["targets"])["hexagon"]
    assert (target["failure"], target["emulated"]) == ("it does not start", False)


def test_a_model_that_cannot_be_read_is_named(tmp_path: Path) -> None:
    result = run_tool("bench", tmp_path / "absent.gguf")
    assert (result.returncode, result.stdout) == (1, "")
    assert "absent.gguf': No such file" in result.stderr


def test_doctor_gives_a_verdict_and_no_advice_for_phones_on_a_host() -> None:
    report = run_tool("doctor")
    assert report.returncode == 0
    assert "\nChip: " in report.stdout
    assert report.stdout.endswith(
        "it gets LOOM0\n\nVerdict: OK. Hexloom will use the target cpu.\n"
    )
    assert "FastRPC" not in report.stdout


def test_doctor_fails_where_a_program_gets_no_device(tmp_path: Path) -> None:
    def complaint(*options: str | Path, tool: Path = BUILD / "hexloom", **settings: str) -> str:
        report = run_copy(tool, "doctor", *options, **settings)
        assert report.returncode == 1
        assert "\nVerdict: FAILED" in report.stdout
        return report.stdout

    assert "HEXLOOM_NHVX='abc'" in complaint(HEXLOOM_NHVX="abc")
    refused = wrapper(tmp_path, 'HEXLOOM_ISA=abc exec "$real" "$@"')
    assert "HEXLOOM_ISA='abc'" in complaint("--program", refused)
    assert "does not load the plug-in" in complaint("--program", wrapper(tmp_path, "true"))
    copy = Path(shutil.copy(BUILD / "hexloom", tmp_path))
    assert "libggml-hexloom.so is neither in" in complaint(tool=copy)
    damaged = tmp_path / PLUGIN.name
    damaged.write_bytes(b"not a library")
    assert "does not load the plug-in" in complaint(GGML_BACKEND_PATH=str(damaged))
