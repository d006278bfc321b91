"""hexloom explain. After a change to a rule or a tiling, run scripts/refresh-plans."""

import ctypes
import json
import mmap
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from bench.footprint import run_with_peak
from bench.hollow_model import TINY, hollow_model
from bench.random_model import SHAPES
from bench.stock import ROOT
from tests.e2e.tool import LLAMA_BENCH, TOOL, run_tool

BENCHMARK_TYPES = {
    "smol-135m": ("Q4_0", "Q8_0"),
    "qwen3-0.6b": ("Q8_0", "Q8_0"),
    "llama-1b": ("Q4_K", "Q6_K"),
    "moe-1b": ("Q4_K", "Q6_K"),
}
EXPLAIN = ("explain", "--llama-bench", str(LLAMA_BENCH))


@pytest.fixture
def tiny(tmp_path: Path) -> Path:
    return hollow_model(tmp_path / "tiny.gguf", TINY, "Q4_0")


def plan_of(model: Path, *options: str, **settings: str) -> Any:
    result = run_tool(*EXPLAIN, model, "--json", *options, **settings)
    assert result.stdout, result.stderr
    plan = json.loads(result.stdout)
    assert (result.returncode == 0) == (plan["failure"] is None)
    return plan


def complaint_about(model: Path, *options: str) -> str:
    result = run_tool(*EXPLAIN, model, *options)
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr


@pytest.mark.parametrize("shape", BENCHMARK_TYPES)
def test_the_plans_of_a_benchmark_shape_are_the_golden_ones(shape: str, tmp_path: Path) -> None:
    model = hollow_model(tmp_path / "model.gguf", SHAPES[shape], *BENCHMARK_TYPES[shape])
    for machine, settings in [("v73", {}), ("host", {"HEXLOOM_ISA": "avx2", "HEXLOOM_NHVX": "2"})]:
        for tokens in ("1", "512"):
            options = ("--machine", machine, "--tokens", tokens)
            result = run_tool(*EXPLAIN, model, *options, **settings)
            assert result.returncode == 0, result.stderr
            plan = re.sub(r"(?m)^(Modelled .*\n| +modelled ).*\n", "", result.stdout)
            golden = ROOT / "tests" / "golden" / f"{shape}-{machine}-{tokens}.txt"
            if os.environ.get("HEXLOOM_REFRESH_PLANS"):
                golden.write_text(plan)
            assert plan == golden.read_text(), "if intended, run scripts/refresh-plans"


@pytest.mark.parametrize("tokens", ["1", "512"])
def test_an_npu_gets_a_modelled_speed_that_is_below_its_roofs(tokens: str, tmp_path: Path) -> None:
    model = hollow_model(tmp_path / "model.gguf", SHAPES["smol-135m"], "Q4_0")
    speeds = []
    for machine in ("v68", "v73", "v79"):
        plan = plan_of(model, "--machine", machine, "--tokens", tokens)
        speeds.append(plan["modelled_tokens_per_second"])
        rate = plan["modelled"]["costs"]["dma_rate"]
        assert rate["assumed"] == (machine != "v79")
        assert speeds[-1] / int(tokens) * model.stat().st_size < rate["value"] * 1e9
        assert all(0 < op["modelled"]["share_of_roof"] <= 1 for op in plan["ops"])
    assert 0 < speeds[0] < speeds[1] < speeds[2]


def test_a_modelled_speed_is_called_so_and_the_host_has_none(tiny: Path) -> None:
    text = run_tool(*EXPLAIN, tiny, "--machine", "v79").stdout
    assert re.search(r"^Modelled [\d.]+ tokens a second", text, re.MULTILINE)
    assert re.search(r"modelled [\d.]+ us, bound by .*% of its roof", text)
    assert plan_of(tiny)["modelled_tokens_per_second"] is None


def test_more_layers_add_counts_but_no_lines(tmp_path: Path) -> None:
    few, many = (
        plan_of(hollow_model(tmp_path / f"{n}.gguf", replace(TINY, layers=n), "Q4_0"))
        for n in (4, 12)
    )
    assert len(few["ops"]) == len(many["ops"])
    assert sum(op["count"] for op in many["ops"]) == many["totals"]["ops"] > few["totals"]["ops"]


def test_fusion_is_counted(tiny: Path) -> None:
    fused, plain = plan_of(tiny)["totals"], plan_of(tiny, HEXLOOM_OPFUSION="0")["totals"]
    assert fused["ops"] < fused["nodes"] == plain["nodes"]
    assert plain["ops"] == plain["nodes"] + 1  # RANK_KEYS stands for no node


def test_the_scratch_budget_is_the_one_asked_for(tiny: Path) -> None:
    plan = plan_of(tiny, "--machine", "V73", "--vtcm", "256k", "--tokens", "64")
    assert plan["machine"]["worker_scratch_bytes"] == 65536
    assert all(op["spills"] or op["scratch_bytes"] <= 65536 for op in plan["ops"])


def test_work_left_to_the_cpu_has_its_reason(tiny: Path) -> None:
    plan = plan_of(tiny, HEXLOOM_MM_SELECT="0")
    [refused] = [node for node in plan["left_to_cpu"] if node["refused"]]
    assert (refused["op"], refused["count"]) == ("MUL_MAT", 7 * TINY.layers + 1)
    assert "MM_SELECT is 0" in refused["reason"]


def test_a_model_with_a_codebook_runs_whole(tmp_path: Path) -> None:
    plan = plan_of(hollow_model(tmp_path / "iq.gguf", TINY, "IQ2_XXS", "Q8_0"))
    assert not [node for node in plan["left_to_cpu"] if node["refused"]]


def test_a_model_beyond_the_address_window_does_not_fit(tmp_path: Path) -> None:
    model = hollow_model(tmp_path / "deep.gguf", replace(TINY, layers=64), "Q4_0")
    assert plan_of(model, "--machine", "v73")["memory"]["fits"]
    assert not plan_of(model, "--machine", "v73", HEXLOOM_VMEM="16M")["memory"]["fits"]


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("8 Gen 3", "v75"),
        ("Snapdragon-8gen2", "v73"),
        ("SM8750-AB", "v79"),
        ("8 elite gen 5", "v81"),
    ],
)
def test_a_chip_may_be_named(tiny: Path, name: str, version: str) -> None:
    assert plan_of(tiny, "--machine", name)["machine"]["name"] == version


def test_it_opens_with_a_verdict(tiny: Path) -> None:
    lines = run_tool(*EXPLAIN, tiny, "--machine", "8 Gen 3").stdout.splitlines()
    speed = plan_of(tiny, "--machine", "v75")["modelled_tokens_per_second"]
    assert lines[0] == "Verdict  The model fits Snapdragon 8 Gen 3 (v75)."
    assert lines[1].strip() == "Left to the CPU: 1 x GET_ROWS."
    assert f"{speed:.1f} tokens a second" in lines[2]


@pytest.mark.parametrize("head", ["Q8_0", "F32"])
def test_a_graph_that_is_only_placed_has_the_plan_of_one_that_runs(
    head: str, tmp_path: Path
) -> None:
    """With a depth, the planner lets llama.cpp run its graphs."""
    model = hollow_model(tmp_path / "model.gguf", TINY, "Q4_0", head)
    settings = {"HEXLOOM_OPFILTER": "MUL_MAT"} if head == "F32" else {}
    options = ("--machine", "v73", "--tokens", "40")
    assert plan_of(model, *options, **settings) == plan_of(
        model, *options, "--", "-d", "0", **settings
    )


def test_a_large_batch_takes_no_memory(tiny: Path) -> None:
    """The masks alone would take 0.5, 2 and 8 GiB."""
    verdicts = []
    for tokens in ("16384", "32768", "65536"):
        ran, peak = run_with_peak([TOOL, *EXPLAIN, tiny, "--machine", "v73", "--tokens", tokens])
        verdicts.append(ran.stdout.split(" v73")[0])
        assert peak < 400 << 20
    assert verdicts == ["Verdict  The model fits", *["Verdict  The model does not fit"] * 2]


def test_any_file_name_will_do(tiny: Path) -> None:
    assert plan_of(tiny) == plan_of(tiny.rename(tiny.with_name("my model, v2 $(é).GGUF")))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\x89PNG\r\n", "is not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (slice(100), "header that is truncated"),
        (slice(-1000), "is truncated: it has"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tiny: Path, content: bytes | slice, cause: str) -> None:
    tiny.write_bytes(content if isinstance(content, bytes) else tiny.read_bytes()[content])
    complaint = complaint_about(tiny)
    assert cause in complaint
    assert tiny.name in complaint


def test_other_mistakes_are_named(tiny: Path) -> None:
    assert "No such file" in complaint_about(tiny.with_name("absent.gguf"))
    assert "Is a directory" in complaint_about(tiny.parent)
    assert "v73" in complaint_about(tiny, "--machine", "v1")
    assert "64K to 256M" in complaint_about(tiny, "--vtcm", "lots")


@pytest.mark.parametrize(
    ("architecture", "options", "reason"),
    [
        ("loom", "", "unknown model architecture: 'loom'"),
        ("gpt2", "", "key not found in model"),
        ("llama", "-fa off -ctv q8_0", "requires flash_attn"),
        ("llama", "--bogus", "invalid parameter for argument: --bogus"),
    ],
)
def test_a_model_that_does_not_load_gets_the_reason_alone(
    tmp_path: Path, architecture: str, options: str, reason: str
) -> None:
    model = hollow_model(tmp_path / "error failed.gguf", replace(TINY, arch=architecture), "Q4_0")
    [_, line] = complaint_about(model, "--", *options.split()).splitlines()
    assert reason in line


def bytes_in_page_cache(file: Path) -> int:
    size = file.stat().st_size
    pages = ctypes.create_string_buffer(-(-size // mmap.PAGESIZE))
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, mmap.MAP_PRIVATE) as mapping:
        start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapping)))
        assert ctypes.CDLL(None).mincore(start, ctypes.c_size_t(size), pages) == 0
    return sum(page & 1 for page in pages.raw) * mmap.PAGESIZE


@pytest.mark.parametrize("options", ["--machine v73", "-- -ngl 12 -d 16"])
def test_only_the_header_is_read(tmp_path: Path, options: str) -> None:
    """The file is sparse, so none of its weights is in memory beforehand."""
    model = hollow_model(tmp_path / "large.gguf", SHAPES["llama-1b"], "Q8_0")
    assert plan_of(model, *options.split())["totals"]["ops"] > 0
    assert bytes_in_page_cache(model) < model.stat().st_size / 20
