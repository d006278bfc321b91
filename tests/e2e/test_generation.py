"""Real models write sensible text."""

import pytest

from bench.stock import model_file
from tests.e2e.models import follows_instructions, text_model
from tests.e2e.programs import Programs


@pytest.mark.parametrize("flash_attention", ["on", "off"])
@pytest.mark.parametrize("weight_type", ["F16", "Q8_0", "Q4_0"])
def test_an_instructed_model_answers_a_question(
    hexloom: Programs, weight_type: str, flash_attention: str
) -> None:
    if not follows_instructions():
        pytest.skip("it needs an instructed model")
    model = text_model(weight_type)
    question = "What is the capital of France?"
    answer = hexloom.complete(model, question, 12, "--single-turn", "-fa", flash_attention)
    assert "Paris" in answer.stdout


@pytest.mark.parametrize("flash_attention", ["on", "off"])
def test_gpt2_continues_a_sequence(hexloom: Programs, flash_attention: str) -> None:
    model = model_file("gpt2", "Q4_K_M")
    text = hexloom.complete(model, "1, 2, 3, 4, 5, 6,", 8, "-no-cnv", "-fa", flash_attention)
    assert text.stdout.strip().startswith("7, 8, 9, 10")


def test_the_text_is_the_same_for_any_thread_count(hexloom: Programs) -> None:
    model = text_model("Q4_0")
    texts = [
        hexloom.complete(model, "Once upon a time", 32, "-no-cnv", "-t", threads).stdout
        for threads in (1, 2, 3)
    ]
    assert len(texts[0]) > 64
    assert texts[1:] == texts[:1] * 2
