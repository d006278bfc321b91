"""The real models of the tests. SmolLM2 cannot be had everywhere, and GPT-2 then takes its place."""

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
    return model_file(text_model_name(), weight_type)


def gpt2_with_f16_head(weight_type: str, folder: Path) -> Path:
    """GPT-2 has outliers. Quantised, its output head causes 99% of the error, and hides the rest."""
    model = folder / f"gpt2-{weight_type}-F16-head.gguf"
    head = ["--token-embedding-type", "f16", "--output-tensor-type", "f16"]
    Programs("CPU").run("llama-quantize", *head, model_file("gpt2", "F16"), model, weight_type)
    return model


@cache
def size_of(model: Path, key: str) -> int:
    """Such as its "block_count"."""
    fields = gguf.GGUFReader(model).fields
    return int(fields[f"{fields['general.architecture'].contents()}.{key}"].contents())
