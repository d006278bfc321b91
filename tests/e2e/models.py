"""The tests' real models. SmolLM2 cannot be had everywhere, and GPT-2 then takes its place."""

import shutil
import subprocess
from functools import cache
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from bench.stock import model_file
from tests.e2e.programs import Programs

INSTRUCTED = "smollm2-135m"
WITHOUT_INSTRUCTED = "SmolLM2 could not be had, so the tests of a real model run on GPT-2"


@cache
def text_model_name() -> str:
    try:
        model_file(INSTRUCTED, "F16")
    except subprocess.CalledProcessError:
        return "gpt2"
    return INSTRUCTED


def follows_instructions() -> bool:
    return text_model_name() == INSTRUCTED


def text_model(weight_type: str) -> Path:
    """SmolLM2's rows are no multiple of a K-quant's block, so GPT-2 always serves for those."""
    return model_file("gpt2" if "_K" in weight_type else text_model_name(), weight_type)


def gpt2_with_f16_head(weight_type: str, folder: Path) -> Path:
    """GPT-2 has outliers. A quantised output head would cause 99% of the error, hiding the rest."""
    model = folder / f"gpt2-{weight_type}-F16-head.gguf"
    head = ["--token-embedding-type", "f16", "--output-tensor-type", "f16"]
    Programs("CPU").run("llama-quantize", *head, model_file("gpt2", "F16"), model, weight_type)
    return model


def with_outliers(model: Path, folder: Path) -> Path:
    """A Q4_0 model in which a few channels of two layers' activations reach 1e4 to 1e5.

    The weights that meet their blocks are zeros, so all that counts is what lies beside them, and
    ggml's blocks of 32 lose nothing.
    """
    changed = Path(shutil.copy(model, folder / "outliers.gguf"))
    tensors = {each.name: each.data for each in gguf.GGUFReader(changed, "r+").tensors}

    def scales(name: str) -> NDArray[np.float16]:
        rows = tensors[f"{name}.weight"]
        halves: NDArray[np.float16] = rows.view(np.float16).reshape(len(rows), -1, 9)
        return halves[:, :, 0]

    scales("blk.3.ffn_up")[[2, 9]] *= 5e4
    scales("blk.3.ffn_down")[:, 0] = 0
    tensors["blk.7.ffn_norm.weight"][[37, 50]] = 1e4, 1e5
    for name in ("blk.7.ffn_up", "blk.7.ffn_gate"):
        if f"{name}.weight" in tensors:
            scales(name)[:, 1] = 0
    return changed


@cache
def architecture_of(model: Path) -> str:
    return str(gguf.GGUFReader(model).fields["general.architecture"].contents())


@cache
def size_of(model: Path, key: str) -> int:
    """Such as its "block_count"."""
    return int(gguf.GGUFReader(model).fields[f"{architecture_of(model)}.{key}"].contents())
