"""The eight chips that the stand-in plays, and what their systems ask of a library."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

from bench.npu.count import Chip, in_parallel
from bench.npu.planner import plan_of
from bench.npu.workloads import Model, Op
from bench.stock import BUILD, STOCK_BIN
from cmake.add_swiv import without_checksum
from tests.e2e.models import text_model
from tests.e2e.phone import PHONE, paths_of, start_up
from tests.e2e.programs import Programs
from tests.e2e.tool import run_tool
from tests.npu.accuracy import MODELS, Gate
from tests.npu.suite import LIBRARIES, Subject, expected_paths, file_name

# With their vector units, and their MiB of VTCM.
CHIPS = {
    "QCS6490": (Subject("v68"), 2, 2),
    "8cx Gen 3": (Subject("v68", variant="-large"), 4, 8),
    "8 Gen 1": (Subject("v69"), 4, 8),
    "8 Gen 2": (Subject("v73"), 4, 8),
    "8s Gen 3": (Subject("v73", variant="-small"), 4, 4),
    "8 Gen 3": (Subject("v75"), 4, 8),
    "8 Elite": (Subject("v79"), 6, 8),
    "8 Elite Gen 5": (Subject("v81"), 8, 8),
}


@pytest.mark.parametrize("name", CHIPS)
def test_the_doctor_finds_all_that_a_chip_has(name: str) -> None:
    subject, workers, vtcm = CHIPS[name]
    program = ["--program", str(STOCK_BIN / "llama-bench")]
    report = run_tool("doctor", *program, **PHONE, STAND_IN_VERSION=subject.machine).stdout
    assert "Verdict: OK" in report
    assert "fails the self-test" not in report
    assert f"({workers} workers, {vtcm * 1024} KiB of VTCM" in report
    paths = re.findall(r"KiB of VTCM, (.*?)\)", report)[0]
    assert set(paths.split(", ")) == expected_paths(subject.library, subject.machine)


@pytest.mark.parametrize("name", CHIPS)
def test_a_chip_is_planned_for_with_its_own_units(name: str) -> None:
    subject, workers, vtcm = CHIPS[name]
    plan = plan_of(Model("llama-1b", "Q4_0", 512), name)
    assert plan["machine"]["name"] == subject.machine
    assert plan["machine"]["workers"] == workers
    assert workers * plan["machine"]["worker_scratch_bytes"] == pytest.approx(vtcm << 20, abs=1024)
    paths = expected_paths(subject.library, subject.machine)
    gemm = "-wide" if "HMX int8" in paths else ""
    attention = "-shared" if subject.library >= "v73" else ""
    suffixes = (gemm, attention) if "HMX" in paths else ("-int16", "-int8")
    assert {f"matmul-hmx{suffixes[0]}", f"prefill-hmx{suffixes[1]}"} <= {
        op["kernel"] for op in plan["ops"]
    }


@pytest.mark.long
@pytest.mark.parametrize("model", MODELS)
def test_a_real_model_is_accurate_on_each_chip(model: str, tmp_path: Path) -> None:
    gate = Gate(MODELS[model](tmp_path), tmp_path)
    verdicts = in_parallel(gate.judge, [(subject,) for subject, _, _ in CHIPS.values()])
    for name, verdict in zip(CHIPS, verdicts, strict=True):
        print(f"{name}: {verdict}")
    assert all(verdict.passes for verdict in verdicts)


def test_a_prompt_takes_the_matrix_units_lock_once() -> None:
    counts = Op.parse("gated Q4_0 2048 1024 128").count(Chip())
    assert counts["drains"] > 0
    assert counts["matrix_locks"] == 1
    assert counts["system_calls"] < 8 * counts.chip["workers"]


@pytest.mark.parametrize("library", LIBRARIES)
def test_ggmls_own_tool_gives_a_library_the_same_checksum(library: str, tmp_path: Path) -> None:
    script = BUILD / "stock/ggml-next-src/src/ggml-hexagon/htp/htp-swiv.py"
    if not script.exists():
        pytest.skip("only ggml 1.1 has that tool")
    ours = Subject(library).file.read_bytes()
    (tmp_path / "plain").write_bytes(without_checksum(ours))
    runpy.run_path(str(script))["swiv_generate"](str(tmp_path / "plain"), str(tmp_path / "theirs"))
    theirs = (tmp_path / "theirs").read_bytes()
    section = 40 + 16  # its header and its content
    assert (len(ours), ours[:52], ours[-section:]) == (len(theirs), theirs[:52], theirs[-section:])


def test_v81_refuses_a_library_without_its_checksum(tmp_path: Path) -> None:
    shutil.copy(Subject("scalar").file, tmp_path)
    (tmp_path / file_name("v81")).write_bytes(without_checksum(Subject("v81").file.read_bytes()))
    log = start_up("", 81, STAND_IN_LIBRARIES=str(tmp_path), HEXLOOM_DMA="0")
    assert re.search(r"qfloat fails the self-test.*cannot open \S*libhexloom_v81", log)
    assert paths_of(log) == set()


def test_a_model_of_three_windows_takes_one_call_for_a_token() -> None:
    model = text_model("Q4_0")
    window = model.stat().st_size // 3
    # The output's weights are a third of these small models, and so stay with the CPU.
    options = ["-no-cnv", "--no-warmup", "-c", "64", "-ub", "8", "-ot", "token_embd|^output=CPU"]
    phone = Programs("HTP0", PHONE | {"STAND_IN_FAULT": "calls"})
    cramped = phone.with_settings(HEXLOOM_VMEM=f"{window >> 10}K")
    short, longer = (cramped.complete(model, "The capital of", n, *options) for n in (2, 4))
    assert longer.stdout == phone.complete(model, "The capital of", 4, *options).stdout
    assert "stand-in complains" not in longer.stderr
    more = {
        what: longer.stderr.count(f"counts: {what}") - short.stderr.count(f"counts: {what}")
        for what in ("call", "attach")
    }
    assert more == {"call": 2, "attach": 0}


def test_explain_counts_the_swaps() -> None:
    model = Model("llama-1b", "Q4_0", 1)
    roomy = plan_of(model, "v79")
    cramped = plan_of(model, "v79", HEXLOOM_VMEM="500M")
    assert roomy["memory"]["swaps"] == 0
    # The head and the rest take turns, and the rest is in buffers of a sixth of the window.
    assert 2 <= cramped["memory"]["swaps"] <= 8
    assert cramped["modelled_tokens_per_second"] < roomy["modelled_tokens_per_second"]
