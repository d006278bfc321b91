"""What the v79 library executes. After a change to a kernel, run `scripts/bench --npu refresh`."""

import json
from functools import cache

import pytest

from bench.npu import table
from bench.npu.count import Chip, Counts
from bench.npu.fit import SAMPLES
from bench.npu.planner import plan_of
from bench.npu.workloads import Model, Op

REFRESH = "if intended, run scripts/bench --npu refresh"


@cache
def counts_of(text: str) -> Counts:
    return Op.parse(text).count(Chip())


@pytest.mark.parametrize("text", table.HELD_OPS)
def test_counts_are_those_that_are_held(text: str) -> None:
    held = json.loads(table.HELD.read_text())[text]
    assert table.held_counts(counts_of(text)) == pytest.approx(held, rel=0.03, abs=16), REFRESH


@pytest.mark.parametrize("text", table.HELD_OPS)
def test_the_planner_is_within_15_percent_on_shapes_that_it_was_not_fitted_to(text: str) -> None:
    op = Op.parse(text)
    assert op not in [Op.parse(sample) for samples in SAMPLES.values() for sample in samples]
    estimate = plan_of(op, Chip().machine)["modelled"]["seconds"]
    counts = counts_of(text)
    ratio = (counts.seconds - counts.overhead_seconds) / (estimate - counts.overhead_seconds)
    assert ratio == pytest.approx(1, abs=0.15), REFRESH


@pytest.mark.parametrize("text", table.HELD_OPS)
def test_nothing_is_above_a_roof(text: str) -> None:
    counts = counts_of(text)
    assert counts["dma_bytes"] >= Op.parse(text).streamed_bytes()
    own = counts.seconds - counts.overhead_seconds
    assert own > counts.roof_seconds(counts["dma_bytes"] + counts["missed_bytes"])
    assert (
        max(counts["issue_ticks"], counts["matrix_ticks"])
        < counts["ticks"] - counts["overhead_ticks"]
    )


def test_the_counts_agree_with_arithmetic() -> None:
    gemv, gemm = counts_of("matmul Q4_0 1024 2048 1"), counts_of("matmul Q4_0 1024 2048 128")
    tiles = 1024 * 2048 // 1024
    # A tile is eight dot products, and a packet holds at most two.
    assert gemv["kind/dot product"] >= 4 * tiles
    assert gemv["half_products"] == 0
    in_halves = Chip(settings=(("HEXLOOM_KERNELS", "matmul-hmx"),))
    products = Op.parse("matmul Q4_0 1024 2048 128").count(in_halves)["half_products"]
    assert products == pytest.approx(tiles * 128 / 32, rel=0.07)
    # Each side has two digits.
    assert counts_of("gated Q4_K 1024 1024 256")["wide_products"] == 2 * tiles * 256 / 32
    assert gemm.packets == sum(gemm.group("kind").values())


def test_halves_of_wide_rows_need_no_stride_that_v73_lacks() -> None:
    rows, tokens = 8192, 128
    counts = Op.parse(f"chained Q4_0 {rows} 512 {tokens}").count(Chip("v73"))
    assert counts["outward_bytes"] < rows * tokens * 4
    # Past that stride, each pair of tokens would take a descriptor in each task of 32 rows.
    assert counts["outward_descriptors"] < 2 * rows / 32


def test_a_chip_with_lower_costs_is_faster() -> None:
    op = Op.parse("matmul Q4_0 1024 2048 1")
    slow, fast = op.count(Chip("v73")), counts_of(str(op))
    assert slow.seconds - slow.overhead_seconds > fast.seconds - fast.overhead_seconds


def test_the_planner_is_within_15_percent_on_a_whole_token() -> None:
    # llama.cpp pads the cache to 256 keys, and the planner cannot see that the mask hides some.
    model = Model("qwen3-0.6b", "Q4_0", 1, 255)
    counts = model.count(Chip())
    assert counts["dma_bytes"] == pytest.approx(model.streamed_bytes(), rel=0.15)
    estimate = plan_of(model, Chip().machine)["modelled_tokens_per_second"]
    assert estimate * counts.seconds == pytest.approx(1, abs=0.15), REFRESH
