"""The tests' real models. SmolLM2 cannot be had everywhere, and GPT-2 then takes its place."""

import subprocess
from functools import cache
from pathlib import Path

import gguf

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


@cache
def architecture_of(model: Path) -> str:
    return str(gguf.GGUFReader(model).fields["general.architecture"].contents())


@cache
def size_of(model: Path, key: str) -> int:
    """Such as its "block_count"."""
    return int(gguf.GGUFReader(model).fields[f"{architecture_of(model)}.{key}"].contents())
