"""Hexloom adds little more error to a quantised model than ggml's CPU backend does."""

from pathlib import Path

import pytest

from bench.stock import model_file
from tests.e2e.divergence import ALLOWED_RATIO, Trial
from tests.e2e.programs import Programs


def divergences(
    stock: Programs, hexloom: Programs, model: Path, folder: Path
) -> tuple[float, float]:
    """Hexloom's mean KL divergence from the reference, and stock's."""
    trial = Trial.of(stock, model, folder, 128, 8)
    ours, theirs = trial.run(hexloom, working=1)[0], trial.run(stock)[0]
    print(f"{model.name}: mean KL divergence {ours}, against stock's {theirs}")
    assert theirs > 0
    return ours, theirs


@pytest.mark.parametrize(
    ("name", "weight_type"),
    [("smollm2-135m", "Q8_0"), ("smollm2-135m", "Q4_0"), ("gpt2", "Q4_K_M")],
)
def test_kl_divergence_is_close_to_stocks(
    stock: Programs, hexloom: Programs, tmp_path: Path, name: str, weight_type: str
) -> None:
    ours, theirs = divergences(stock, hexloom, model_file(name, weight_type), tmp_path)
    assert ours <= ALLOWED_RATIO * theirs


@pytest.mark.long
def test_k_quant_layers_are_close_to_stocks_without_the_heads_error(
    stock: Programs, hexloom: Programs, tmp_path: Path
) -> None:
    """GPT-2's quantised output head causes 99% of stock's divergence, and would hide the rest."""
    model = tmp_path / "gpt2-Q4_K_M-F16-head.gguf"
    head = ["--token-embedding-type", "f16", "--output-tensor-type", "f16"]
    stock.run("llama-quantize", *head, model_file("gpt2", "F16"), model, "Q4_K_M")
    ours, theirs = divergences(stock, hexloom, model, tmp_path)
    assert ours <= ALLOWED_RATIO * theirs
