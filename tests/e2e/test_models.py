"""Models of every kind run on Hexloom, through stock programs."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np

from bench.stock import model_file
from tests.e2e.coverage import (
    REFUSAL,
    architecture_table,
    architectures,
    documented,
    without_counts,
)
from tests.e2e.models import text_model
from tests.e2e.programs import Programs

WHOLE = ["llama", "qwen3", "qwen3moe", "qwen35", "gemma3", "gpt-oss", "lfm2"]


def nodes_run(log: str) -> list[int]:
    """One count for each backend that was freed."""
    return [int(count) for count in re.findall(r"LOOM0 ran (\d+) nodes", log)]


def test_every_architecture_agrees_with_the_cpu_backend(hexloom: Programs) -> None:
    found = architectures(hexloom)
    assert not [name for name, a in found.items() if "FAIL" in a.verdicts or a.nodes == 0]
    assert not [name for name in WHOLE if found[name].refusals]
    table = without_counts(architecture_table(found))
    assert table == without_counts(documented("architectures")), "run scripts/refresh-ops"


def test_contexts_in_several_threads_share_the_device(hexloom: Programs) -> None:
    options = ["-p", "The loom", "-n", "8", "-c", "256", "-ub", "32", "-np", "2", "-t", "2", "-v"]
    result = hexloom.run("test-thread-safety", "-m", text_model("Q4_0"), *options)
    assert sum(count > 1000 for count in nodes_run(result.stderr)) >= 2


def test_whisper_hears_the_same_words(stock: Programs, hexloom: Programs, tmp_path: Path) -> None:
    speech = tmp_path / "speech.wav"
    sentence = "The weather is very nice today and the children play in the garden."
    subprocess.run(["espeak-ng", "-s", "140", "-w", speech, sentence], check=True)
    options: list[str | Path] = ["-m", model_file("whisper-tiny", "F16"), "-f", speech]
    options += ["-nt", "-t", "2", "-bs", "1", "-bo", "1"]
    ours = hexloom.with_settings(HEXLOOM_VERBOSE="1").run("whisper-cli", *options)
    theirs = stock.run("whisper-cli", *options)
    words = [re.findall(r"\w+", result.stdout.lower()) for result in (ours, theirs)]
    assert words[0] == words[1]
    assert {"today", "children"} <= set(words[0])
    assert re.search(r"LOOM0 stage \d+ IM2COL", ours.stderr)
    assert not REFUSAL.findall(ours.stderr)


def test_bert_embeddings_point_the_same_way(stock: Programs, hexloom: Programs) -> None:
    prompts = "The loom weaves cloth.\nA cat\nWhy is the sky blue on a clear day, and red at dusk?"
    options: list[str | Path] = ["-m", model_file("minilm", "F16"), "-p", prompts]
    options += ["--embd-output-format", "array", "-v"]
    ours = hexloom.with_settings(HEXLOOM_VERBOSE="1").run("llama-embedding", *options)
    theirs = stock.run("llama-embedding", *options)
    a, b = (np.array(json.loads(result.stdout)) for result in (ours, theirs))
    cosines = (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    print(f"cosines: {cosines}")
    assert cosines.shape == (3,)
    assert cosines.min() >= 0.999
    assert re.search(r"LOOM0 stage \d+ \S*MUL_MAT", ours.stderr)
    assert not REFUSAL.findall(ours.stderr)
