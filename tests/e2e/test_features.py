"""llama.cpp's ways of using a backend beyond plain generation, and Hexloom's own checks."""

import re
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest

from bench.footprint import run_with_peak
from bench.hollow_model import TINY, hollow_model
from bench.stock import ROOT, environment
from tests.e2e.models import architecture_of, size_of, text_model
from tests.e2e.programs import Programs
from tests.e2e.tool import LLAMA_BENCH


def write_adapter(model: Path, path: Path) -> Path:
    width, rank = size_of(model, "embedding_length"), 8
    adapted = {"attn_output": width, "ffn_up": size_of(model, "feed_forward_length")}
    out = gguf.GGUFWriter(path, architecture_of(model))
    out.add_type("adapter")
    out.add_string("adapter.type", "lora")
    out.add_float32("adapter.lora.alpha", rank)
    rng = np.random.default_rng(0)
    for layer in range(0, size_of(model, "block_count"), 3):
        for name, rows in adapted.items():
            for half, dims in [("a", (rank, width)), ("b", (rows, rank))]:
                values = (rng.standard_normal(dims) * 0.2).astype(np.float16)
                out.add_tensor(f"blk.{layer}.{name}.weight.lora_{half}", values)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    return path


def test_a_lora_adapter_acts_as_on_the_cpu(
    hexloom: Programs, stock: Programs, tmp_path: Path
) -> None:
    # Over so few tokens, rounding activations to 8 bits moves either side by several per cent.
    model = text_model("F16")

    def perplexity(programs: Programs, *more: str | Path) -> float:
        options = ("-m", model, "-f", ROOT / "LICENSE", "-c", 64, "-b", 64, "--chunks", 1)
        result = programs.run("llama-perplexity", *options, *more)
        return float(re.findall(r"PPL = ([\d.]+)", result.stdout + result.stderr)[0])

    adapter = ("--lora", write_adapter(model, tmp_path / "adapter.gguf"))
    adapted = perplexity(hexloom, *adapter)
    assert adapted == pytest.approx(perplexity(stock, *adapter), rel=0.01)
    assert adapted > 1.5 * perplexity(hexloom)


def test_speculative_decoding_accepts_a_good_draft(hexloom: Programs) -> None:
    models = ("-m", text_model("Q8_0"), "-md", text_model("Q4_0"))
    options = f"-n 24 -c 256 --temp 0 -dev {hexloom.device} -devd {hexloom.device}".split()
    result = hexloom.run(
        "llama-speculative-simple",
        *models,
        "--spec-type",
        "draft-simple",
        "-p",
        "1, 2, 3, 4, 5,",
        *options,
    )
    assert "5, 6, 7, 8, 9, 10, 11" in result.stdout
    assert int(re.findall(r"n_accept\s*= (\d+)", result.stderr)[0]) >= 12


def test_a_hundred_loads_take_no_more_memory_than_a_few(hexloom: Programs, tmp_path: Path) -> None:
    model = hollow_model(tmp_path / "model.gguf", replace(TINY, layers=4), "Q4_0")

    def peak_kib(loads: int) -> int:
        # llama-bench loads the model anew for each number of layers.
        options = f"-ngl 100-{99 + loads} -p 0 -n 1 -r 1 -v -dev {hexloom.device}".split()
        variables = environment(plugin=True, **hexloom.settings)
        ran, peak = run_with_peak([LLAMA_BENCH, "-m", model, *options], variables)
        assert ran.returncode == 0
        assert ran.stderr.count(f"{hexloom.device} model buffer size") == loads
        return peak // 1024

    assert peak_kib(100) - peak_kib(10) < 8 * 1024


def test_work_left_to_the_cpu_gets_one_line(hexloom: Programs) -> None:
    model = text_model("Q4_0")
    filtered = hexloom.with_settings(HEXLOOM_OPFILTER="FLASH_ATTN_EXT")
    [line] = re.findall(
        r".* to the CPU backend.*", filtered.complete(model, "A", 3, "-no-cnv", "-fa", "on").stderr
    )
    assert f"leaves {size_of(model, 'block_count')} " in line
    assert "FLASH_ATTN_EXT: it matches OPFILTER" in line
    assert " to the CPU backend" not in hexloom.complete(model, "A", 3, "-no-cnv").stderr


def test_a_real_model_passes_verify(hexloom: Programs) -> None:
    model = text_model("Q4_0")
    verifying = hexloom.with_settings(HEXLOOM_VERIFY="1")
    result = verifying.complete(model, "1, 2, 3, 4, 5,", 3, "-no-cnv", "-v", "-ctk", "q8_0")
    assert result.stdout.startswith(" 6,")
    assert re.search(r"VERIFY: [1-9]\d+ fused ops agree", result.stderr)
