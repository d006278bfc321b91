"""llama-server with four slots under mixed requests. scripts/soak runs this for longer."""

import json
import os
import random
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.e2e.models import follows_instructions, text_model
from tests.e2e.programs import Programs
from tests.e2e.server import Server, llama_server

REQUESTS = int(os.environ.get("HEXLOOM_SOAK_REQUESTS", "20"))
SLOTS = 4
# The plan cache fills up to its limit, and the C library's heap is not handed back exactly.
ALLOWED_GROWTH_MIB = 32


def resident_mib(server: Server) -> float:
    status = Path(f"/proc/{server.pid}/status").read_text()
    return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024


@pytest.fixture
def server(hexloom: Programs, tmp_path: Path) -> Iterator[Server]:
    options = f"-np {SLOTS} -c 1024 -dev {hexloom.device}"
    with llama_server(hexloom, text_model("Q8_0"), tmp_path, options) as started:
        yield started


def count(server: Server, slot: int, numbers: range) -> int:
    """Has the model count on, and gives the tokens that came from the cache."""
    prompt = "".join(f"{number}, " for number in numbers).rstrip()
    answer = server.post("/completion", prompt=prompt, n_predict=4, temperature=0, id_slot=slot)
    assert answer["content"].startswith(f" {numbers.stop},"), (prompt, answer["content"])
    return int(answer["timings"]["cache_n"])


def cancel(server: Server, slot: int) -> None:
    body = {"prompt": "Once", "n_predict": 200, "ignore_eos": True, "stream": True, "id_slot": slot}
    with server.connect() as connection:
        connection.request("POST", "/completion", json.dumps(body))
        with connection.getresponse() as response:
            assert response.readline().startswith(b"data:")


def client(server: Server, slot: int, rounds: range) -> None:
    """Five requests in each round, not counting those that save, erase and restore the slot."""
    for number in rounds:
        choose = random.Random(number * SLOTS + slot)
        first = choose.randrange(1, 12)
        numbers = range(first, first + choose.randrange(5, 8))
        count(server, slot, numbers)
        assert count(server, slot, range(first, numbers.stop + 1)) >= len(numbers)
        server.post(f"/slots/{slot}?action=save", filename=f"slot{slot}")
        cancel(server, slot)
        question = [{"role": "user", "content": "What is the capital of France?"}]
        chat = server.post(
            "/v1/chat/completions", messages=question, max_tokens=8, temperature=0, id_slot=slot
        )
        answer = chat["choices"][0]["message"]["content"]
        assert "Paris" in answer if follows_instructions() else answer
        server.post(f"/slots/{slot}?action=erase")
        server.post(f"/slots/{slot}?action=restore", filename=f"slot{slot}")
        assert count(server, slot, range(first, numbers.stop + 2)) >= len(numbers)


def test_answers_are_sound_and_memory_is_flat(server: Server) -> None:
    rounds = -(-REQUESTS // (5 * SLOTS))
    resident = []
    with ThreadPoolExecutor(SLOTS) as pool:
        for part in (range(rounds // 2), range(rounds // 2, rounds)):
            for done in [pool.submit(client, server, slot, part) for slot in range(SLOTS)]:
                done.result()
            resident.append(resident_mib(server))
    print(
        f"{5 * SLOTS * rounds} requests; {resident[0]:.0f} MiB halfway, {resident[1]:.0f} at last"
    )
    if rounds > 1:
        assert resident[1] - resident[0] < ALLOWED_GROWTH_MIB
