"""Hexloom adds little more error to a quantised model than ggml's CPU backend does."""

from pathlib import Path

import pytest

from tests.e2e.divergence import ALLOWED_RATIO, Trial
from tests.e2e.models import gpt2_with_f16_head, text_model, with_outliers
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


@pytest.mark.parametrize("weight_type", ["Q8_0", "Q4_0", "Q4_K_M"])
def test_kl_divergence_is_close_to_stocks(
    stock: Programs, hexloom: Programs, tmp_path: Path, weight_type: str
) -> None:
    ours, theirs = divergences(stock, hexloom, text_model(weight_type), tmp_path)
    assert ours <= ALLOWED_RATIO * theirs


@pytest.mark.parametrize(
    "kernels", ["matmul-hmx-wide", pytest.param("-matmul-hmx-wide", marks=pytest.mark.long)]
)
def test_the_npus_kernels_are_close_to_stocks_beside_outliers(
    stock: Programs, hexloom: Programs, kernels: str, tmp_path: Path
) -> None:
    trial = Trial.of(stock, with_outliers(text_model("Q4_0"), tmp_path), tmp_path, 128, 1)
    checked = hexloom.with_settings(HEXLOOM_TARGET="checked", HEXLOOM_KERNELS=kernels)
    ours, _ = trial.run(checked, working=1)
    theirs, _ = trial.run(stock)
    print(f"mean KL divergence {ours}, against stock's {theirs}")
    assert 0 < ours <= ALLOWED_RATIO * theirs


@pytest.mark.long
def test_k_quant_layers_are_close_to_stocks_without_the_heads_error(
    stock: Programs, hexloom: Programs, tmp_path: Path
) -> None:
    ours, theirs = divergences(stock, hexloom, gpt2_with_f16_head("Q4_K_M", tmp_path), tmp_path)
    assert ours <= ALLOWED_RATIO * theirs
