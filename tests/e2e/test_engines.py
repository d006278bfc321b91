"""Real models on a device that gives prompts to the NPU and tokens to the host."""

import json
import os
import random
import re
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.e2e.divergence import ALLOWED_RATIO, Trial
from tests.e2e.engines import Phone, graphs_by_engine
from tests.e2e.models import size_of, text_model
from tests.e2e.programs import Programs
from tests.e2e.server import Server, llama_server
from tests.e2e.tool import run_tool

LOST = "the NPU is no longer used"
SERVER = "-c 256 -np 1 -t 1 --no-warmup -fit off -v"
TURNS = 4


@pytest.fixture(scope="module")
def phone(tmp_path_factory: pytest.TempPathFactory) -> Phone:
    phone = Phone(tmp_path_factory.mktemp("profiles"))
    phone.give_prompts_to_the_npu()
    return phone


@pytest.fixture(scope="module")
def two_layers(tmp_path_factory: pytest.TempPathFactory, stock: Programs) -> Path:
    """The start of a real model, which the executor runs in a fraction of a second."""
    whole = text_model("Q4_0")
    model = tmp_path_factory.mktemp("model") / "two-layers.gguf"
    pruned = ",".join(map(str, range(2, size_of(whole, "block_count"))))
    stock.run("llama-quantize", "--prune-layers", pruned, whole, model, "COPY")
    return model


@pytest.mark.parametrize("rounds", [2, pytest.param(8, marks=pytest.mark.long)])
def test_logits_are_accurate_across_switches(
    phone: Phone, rounds: int, stock: Programs, hexloom: Programs, tmp_path: Path
) -> None:
    """Each batch of 33 is 32 tokens and one. The executor's cache is not coherent with the host."""
    trial = Trial.of(stock, text_model("Q4_0"), tmp_path, 33 * rounds, 1)
    batches = ("-b", "33", "-ub", "32")
    divergence, log = trial.run(phone.programs(), *batches)
    assert graphs_by_engine(log) == (rounds, rounds)
    assert 0 < divergence <= ALLOWED_RATIO * trial.run(hexloom, *batches)[0]


def test_a_trace_names_the_engine_of_each_graph(
    phone: Phone, two_layers: Path, tmp_path: Path
) -> None:
    trace = tmp_path / "trace.json"
    options = "-p 128 -n 2 -r 1 --no-warmup".split()
    phone.programs(HEXLOOM_TRACE=str(trace)).run("llama-bench", "-m", two_layers, *options)
    graphs = [event for event in json.loads(trace.read_text()) if event["name"] == "graph"]
    assert [graph["args"]["engine"] for graph in graphs] == ["npu", "host", "host"]
    assert graphs[1]["ts"] >= graphs[0]["ts"] + graphs[0]["dur"] - 0.01
    report = run_tool("report", trace).stdout
    assert re.search(r"HTP0 on the host: .* for 2 tokens one at a time", report)
    assert re.search(r"HTP0 on the NPU: .* in batches of up to 128", report)


def conversation(server: Server) -> Iterator[dict[int, float]]:
    """Each turn adds to the cached prompt, and gives the likeliest tokens' log probabilities."""
    tokens = random.Random(1).choices(range(1000, 5000), k=32 * TURNS)
    for turn in range(1, TURNS + 1):
        request = {"n_predict": 2, "temperature": 0, "n_probs": 40, "cache_prompt": True}
        answer = server.post("/completion", prompt=tokens[: 32 * turn], **request)
        first = answer["completion_probabilities"][0]["top_logprobs"]
        yield {token["id"]: token["logprob"] for token in first}


def npu_process_of(server: Server) -> int:
    lists = Path(f"/proc/{server.pid}/task").glob("*/children")
    (child,) = [pid for each in lists for pid in each.read_text().split()]
    return int(child)


def assert_same(answers: list[dict[int, float]], right: list[dict[int, float]]) -> None:
    """The engines round differently, which moves these by up to 0.11."""
    for answer, expected in zip(answers, right, strict=True):
        for token in list(expected)[:3]:
            assert answer[token] == pytest.approx(expected[token], abs=0.3)


def test_two_engines_hold_the_model_once(phone: Phone, two_layers: Path, tmp_path: Path) -> None:
    def peak_memory(target: str) -> int:
        programs = phone.programs(HEXLOOM_TARGET=target)
        with llama_server(programs, two_layers, tmp_path, SERVER) as server:
            server.post("/completion", prompt=list(range(1000, 1128)), n_predict=2)
            status = Path(f"/proc/{server.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0])

    assert peak_memory("auto") <= 1.1 * min(peak_memory("cpu"), peak_memory("hexagon"))


@pytest.mark.parametrize("moments", [2, pytest.param(100, marks=pytest.mark.long)])
def test_a_server_answers_on_when_the_npu_is_killed(
    phone: Phone, two_layers: Path, hexloom: Programs, moments: int, tmp_path: Path
) -> None:
    with llama_server(hexloom, two_layers, tmp_path, SERVER) as server:
        right = list(conversation(server))
    with llama_server(phone.programs(), two_layers, tmp_path, SERVER) as server:
        start = time.monotonic()
        assert_same(list(conversation(server)), right)
        seconds = time.monotonic() - start
    for seed in range(moments):
        with llama_server(phone.programs(), two_layers, tmp_path, SERVER) as server:
            victim = (npu_process_of(server), signal.SIGKILL)
            killer = threading.Timer(random.Random(seed).uniform(0, seconds), os.kill, victim)
            killer.start()
            answers = list(conversation(server))
            killer.join()
            assert_same(answers, right)
            assert_same(list(conversation(server)), right)
            assert server.log_with(LOST).count(LOST) == 1, seed


@pytest.mark.parametrize("fault", ["", "no-kill"])
def test_a_silent_npu_is_replaced_only_if_it_can_be_ended(
    phone: Phone, two_layers: Path, fault: str, tmp_path: Path
) -> None:
    programs = phone.programs(HEXLOOM_TIMEOUT="3", STAND_IN_FAULT=fault)
    with llama_server(programs, two_layers, tmp_path, SERVER) as server:
        os.kill(npu_process_of(server), signal.SIGSTOP)
        statuses = [
            server.ask("/completion", prompt=list(range(1000, 1000 + count)), n_predict=1)[0]
            for count in (32, 1)
        ]
        assert statuses == ([500, 500] if fault else [200, 200])
        log = server.log_with("cannot be stopped" if fault else f"{LOST}, and the host's cores")
    assert (LOST in log) == (not fault)
