"""A token's logits have the same bits whatever else is in its batch."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import numpy.typing as npt
import pytest

from bench.stock import model_file
from tests.e2e.models import text_model
from tests.e2e.programs import Programs
from tests.e2e.server import Server, llama_server

LINES = [f"Line {n} is odd." if n % 2 else f"Then {n}." for n in range(80)]
# Long enough to cross the end of attention's first segment. GPT-2 needs all the lines for that.
PROMPT = " ".join(LINES[:52])
STORY = "Once upon a time, in a small town by the sea, there"


def logits(programs: Programs, model: Path, file: Path, *options: str) -> npt.NDArray[np.uint32]:
    """The bits of every logit of every token."""
    prompt = " ".join(LINES) if model.name.startswith("gpt2") else PROMPT
    common: list[str | Path] = ["-m", model, "-p", prompt, "-c", "512", "-fa", "on", "-o", file]
    programs.run("llama-results", *common, *options)
    (tensor,) = (t for t in gguf.GGUFReader(file).tensors if t.name == "logits")
    bits = np.array(tensor.data).view(np.uint32)
    file.unlink()
    return bits


@pytest.mark.parametrize(
    "weight_type",
    ["Q4_0", *(pytest.param(each, marks=pytest.mark.long) for each in ("F16", "Q4_K_M"))],
)
def test_logits_are_the_same_at_any_batch_size(
    hexloom: Programs, weight_type: str, tmp_path: Path
) -> None:
    model, file = text_model(weight_type), tmp_path / "results.gguf"
    whole = logits(hexloom, model, file, "-ub", "512")
    assert whole.size > 300 * 49000
    assert np.isfinite(whole.view(np.float32)).all()
    unfused = hexloom.with_settings(HEXLOOM_OPFUSION="0")
    for programs, options in (hexloom, "-ub 1"), (hexloom, "-ub 4 -t 1"), (unfused, "-ub 33"):
        differing = np.count_nonzero(logits(programs, model, file, *options.split()) != whole)
        assert differing == 0, options


def complete(server: Server, prompt: str, tokens: int, **more: object) -> Any:
    """Sampled and not greedy, so that a small change in a logit soon changes the text."""
    settings = {"temperature": 1, "seed": 7, "cache_prompt": False, "ignore_eos": True}
    return server.post("/completion", prompt=prompt, n_predict=tokens, **settings, **more)


@pytest.mark.parametrize("cache", ["f16", "q8_0"])
def test_a_server_with_its_defaults_answers_alike_alone_and_together(
    hexloom: Programs, cache: str, tmp_path: Path
) -> None:
    """Its four slots share one cache. Requests that end free cells below those that go on."""

    def answer(number: int) -> tuple[str, Any]:
        prompt = f"{number}. {PROMPT[: 5 + number * 37 % 90]}"
        tokens = 3 + number * 5 % 11
        settings = {"temperature": 1, "seed": number, "ignore_eos": True, "n_probs": 3}
        reply = server.post("/completion", prompt=prompt, n_predict=tokens, **settings)
        assert reply["tokens_predicted"] == tokens
        return reply["content"], reply["completion_probabilities"]

    model, options = model_file("gpt2", "Q8_0"), f"-ctk {cache} -ctv {cache}"
    with (
        llama_server(hexloom, model, tmp_path, options, prompt_cache=True) as server,
        ThreadPoolExecutor(16) as pool,
    ):
        together = list(pool.map(answer, range(16)))
        alone = [answer(number) for number in range(16)]
    assert [number for number in range(16) if together[number] != alone[number]] == []


def test_a_server_says_the_same_alone_among_others_and_with_a_draft(
    hexloom: Programs, tmp_path: Path
) -> None:
    model = text_model("Q8_0")
    options = f"-dev {hexloom.device} -fa on -c 1024 -np 4 --no-kv-unified"
    with llama_server(hexloom, model, tmp_path, options) as server, ThreadPoolExecutor(4) as pool:
        alone = complete(server, STORY, 48, n_probs=2)
        others = [pool.submit(complete, server, PROMPT[: 40 * n], 24 * n) for n in (1, 2, 3)]
        among_others = complete(server, STORY, 48, n_probs=2)
        assert all(other.result()["content"] for other in others)
    assert len(alone["content"].split()) > 20
    assert among_others["content"] == alone["content"]
    assert among_others["completion_probabilities"] == alone["completion_probabilities"]

    draft = f"--spec-type draft-simple -md {text_model('Q4_0')}"
    with llama_server(hexloom, model, tmp_path, f"{options} {draft}") as server:
        drafted = complete(server, STORY, 48)
    assert drafted["timings"]["draft_n_accepted"] > 0
    assert drafted["content"] == alone["content"]
