"""What works with stock llama.cpp works no worse with the plug-in."""

import os
import re
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bench.footprint import peak_resident_bytes
from bench.stock import STOCK_BIN, environment
from tests.e2e.models import follows_instructions, size_of, text_model
from tests.e2e.programs import DRAIN_LOG, Programs
from tests.e2e.server import llama_server
from tests.e2e.test_devices import write_tiny_model

PROMPT = "1, 2, 3, 4, 5,"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return write_tiny_model(tmp_path_factory.mktemp("parity") / "tiny.gguf")


@pytest.fixture(scope="module")
def experts(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return write_tiny_model(tmp_path_factory.mktemp("parity") / "experts.gguf", experts=4)


@pytest.fixture(scope="module")
def real() -> Path:
    return text_model("Q8_0")


def three_more_tokens() -> str:
    """After PROMPT. GPT-2 has one token for a space and a digit."""
    return " 6," if follows_instructions() else " 6, 7"


def buffers(log: str, kind: str) -> dict[str, float]:
    """Sizes in MiB, as the last load gives them."""
    return {
        name: float(size)
        for name, size in re.findall(rf"(\S+) {kind} buffer size = *([\d.]+)", log)
    }


def threads_of(pid: int) -> list[Path]:
    return list(Path(f"/proc/{pid}/task").iterdir())


def children_of(pid: int) -> list[int]:
    lists = [(thread / "children").read_text() for thread in threads_of(pid)]
    return sorted(map(int, " ".join(lists).split()))


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"HEXLOOM_OPFILTER": "SET_ROWS"}, []),
        ({"HEXLOOM_OPFILTER": "SET_ROWS", "HEXLOOM_DEVICES": "2"}, ["-sm", "tensor"]),
        ({"HEXLOOM_DEVICES": "16"}, ["-dev", "LOOM0,LOOM15"]),
    ],
    ids=["filtered-cache-write", "the-same-split-by-tensor", "the-16th-device"],
)
def test_the_program_is_not_aborted(
    hexloom: Programs, real: Path, settings: dict[str, str], options: list[str]
) -> None:
    run = hexloom.with_settings(**settings).complete(real, PROMPT, 3, "-no-cnv", *options)
    assert run.stdout.strip() == three_more_tokens().strip()


def test_sixteen_devices_split_by_tensor_but_not_by_layer(hexloom: Programs, tiny: Path) -> None:
    sixteen = hexloom.with_settings(HEXLOOM_DEVICES="16", HEXLOOM_NHVX="1")
    command: list[str | Path] = ["-m", tiny, "-p", "0", "-n", "1", "-r", "1", "-v", "-sm"]
    assert "LOOM15" in sixteen.run("llama-bench", *command, "tensor").stderr
    refused = sixteen.run("llama-bench", *command, "layer", check=False)
    assert refused.returncode == 1
    assert "a split by layer can use at most 15 devices" in refused.stderr


def test_a_dead_device_gives_errors_and_no_earlier_answer(
    hexloom: Programs, tiny: Path, tmp_path: Path
) -> None:
    two = hexloom.with_settings(HEXLOOM_TARGET="emulator", HEXLOOM_DEVICES="2", HEXLOOM_NHVX="1")
    for victim in range(2):
        with llama_server(
            two, tiny, tmp_path, "--embeddings --pooling mean -c 256 --no-warmup"
        ) as server:
            assert server.post("/embedding", content="first")[0]["embedding"]
            os.kill(children_of(server.pid)[victim], signal.SIGKILL)
            assert [server.ask("/embedding", content=text)[0] for text in "abcd"] == [500] * 4


@pytest.mark.parametrize("pooling", ["mean", "none"])
def test_a_device_that_dies_in_the_only_graph_gives_no_numbers(tiny: Path, pooling: str) -> None:
    options = f"--pooling {pooling} -c 256 --no-warmup -v --embd-output-format array".split()
    with subprocess.Popen(
        [STOCK_BIN / "llama-embedding", "-m", tiny, "-p", "x" * 100, *options],
        env=environment(
            plugin=True,
            HEXLOOM_TARGET="emulator",
            HEXLOOM_DEVICES="2",
            HEXLOOM_NHVX="1",
            GGML_NO_BACKTRACE="1",
            LD_PRELOAD=str(DRAIN_LOG),
        ),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as process:
        assert process.stderr
        assert any("batch_decode" in line for line in process.stderr)
        os.kill(children_of(process.pid)[1], signal.SIGKILL)
        output, log = process.communicate()
    if process.returncode == 0:
        assert "hexloom: HTP1" in log
        assert "nan" in output
    assert not re.search(r"\d\.\d", output)


@pytest.mark.long
@pytest.mark.parametrize("target", ["cpu", "checked", "emulator"])
def test_a_split_goes_on_after_it_was_suspended(
    hexloom: Programs, tiny: Path, tmp_path: Path, target: str
) -> None:
    split = hexloom.with_settings(
        HEXLOOM_TARGET=target, HEXLOOM_DEVICES="2", HEXLOOM_NHVX="1", HEXLOOM_TIMEOUT="2"
    )
    # With so uneven a split, one device is often waiting at a fence.
    options = "-sm tensor -ts 1,0 -fa on -c 256 -np 1 --no-warmup"
    with llama_server(split, tiny, tmp_path, options) as server, ThreadPoolExecutor(1) as pool:
        done = threading.Event()

        def keep_busy() -> None:
            while not done.is_set():
                server.post("/completion", prompt=[1] * 100, n_predict=0, cache_prompt=False)

        requests = pool.submit(keep_busy)
        processes = [server.pid, *children_of(server.pid)]
        for _ in range(10):
            for sent, pause in ((signal.SIGCONT, 0.1), (signal.SIGSTOP, 2.5), (signal.SIGCONT, 0)):
                for pid in processes:
                    os.kill(pid, sent)
                time.sleep(pause)
        done.set()
        requests.result()


def test_nan_in_the_cache_does_not_spoil_later_requests(
    hexloom: Programs, real: Path, tmp_path: Path
) -> None:
    def answer(prompt: str) -> str:
        options = {"n_predict": 3, "temperature": 0, "cache_prompt": False}
        return str(server.post("/completion", prompt=prompt, **options)["content"])

    # One prompt for a prefill kernel, and one for a decode kernel.
    prompts = [PROMPT, "1,"]
    with llama_server(hexloom, real, tmp_path, "-np 1 -c 256 -fa on") as server:
        fresh = [answer(prompt) for prompt in prompts]
        answer(PROMPT * 4)
        server.post("/slots/0?action=save", filename="slot")
        # The file ends with the last layer's values: at least 192 halves for each of over 40 cells.
        saved = (tmp_path / "slot").read_bytes()
        spoilt = 20 * 192
        (tmp_path / "slot").write_bytes(saved[: -2 * spoilt] + b"\x00\x7e" * spoilt)
        server.post("/slots/0?action=restore", filename="slot")
        assert [answer(prompt) for prompt in prompts] == fresh


def test_loading_takes_stocks_memory(real: Path) -> None:
    work = "-r 1 --no-warmup -p 0 -n 4"
    command = [str(STOCK_BIN / "llama-bench"), "-m", str(real), *work.split()]
    ours, stock = (peak_resident_bytes(command, environment(plugin=on)) for on in (True, False))
    assert real.stat().st_size < ours <= 1.15 * stock


def test_servers_share_the_weight_cache(hexloom: Programs, real: Path, tmp_path: Path) -> None:
    def mapped_from_cache(pid: int) -> int:
        """This process's share, in bytes."""
        entries = re.findall(
            r"\.weight\n.*?\nPss: *(\d+)", Path(f"/proc/{pid}/smaps").read_text(), re.DOTALL
        )
        return 1024 * sum(map(int, entries))

    cached = hexloom.with_settings(HEXLOOM_WEIGHT_CACHE=str(tmp_path / "weight cache"))
    size = real.stat().st_size
    with (
        llama_server(cached, real, tmp_path, "-c 256") as first,
        llama_server(cached, real, tmp_path, "-c 256") as second,
    ):
        for server in (first, second):
            answer = server.post("/completion", prompt=PROMPT, n_predict=3, temperature=0)
            assert answer["content"] == three_more_tokens()
        for server in (first, second):
            assert 0.45 * size < mapped_from_cache(server.pid) < 0.55 * size


def test_weights_on_the_host_keep_stocks_layout(stock: Programs, hexloom: Programs) -> None:
    model = text_model("Q4_0")
    ours, theirs = (
        buffers(programs.complete(model, PROMPT, 1, "-no-cnv", "-v", "-ngl", 0).stderr, "model")
        for programs in (hexloom, stock)
    )
    assert "CPU_REPACK" in theirs
    assert ours == theirs


def test_experts_on_the_host_share_the_cpu_backends_threads(
    stock: Programs, hexloom: Programs, experts: Path, tmp_path: Path
) -> None:
    results = []
    for programs in (stock, hexloom.with_settings(HEXLOOM_NHVX="2")):
        with llama_server(programs, experts, tmp_path, "-c 256 -t 2 -ncmoe 3") as server:
            answer = server.post("/completion", prompt=PROMPT, n_predict=1, temperature=0)
            results.append((answer["tokens_predicted"], len(threads_of(server.pid))))
    assert results[0] == results[1]


def test_an_expert_model_passes_verify(hexloom: Programs, experts: Path) -> None:
    verified = hexloom.with_settings(HEXLOOM_VERIFY="1").complete(experts, "ab", 3, "-no-cnv", "-v")
    assert re.search(r"VERIFY: [1-9]\d+ fused ops agree", verified.stderr)
    assert verified.stdout == hexloom.complete(experts, "ab", 3, "-no-cnv").stdout


def test_hexloom_can_take_the_experts_beside_a_gpu(hexloom: Programs, experts: Path) -> None:
    """The emulated NPU is of the type GPU."""
    beside = hexloom.with_settings(HEXLOOM_TARGET="emulator,cpu", HEXLOOM_NHVX="1")
    options = ["-no-cnv", "--no-warmup", "-v", "-ncmoe", "3"]
    usual = beside.complete(experts, "ab", 3, *options)
    taken = beside.with_settings(HEXLOOM_HOST_EXPERTS="1").complete(experts, "ab", 3, *options)
    assert "LOOM0" not in buffers(usual.stderr, "model")
    assert buffers(taken.stderr, "model")["LOOM0"] == pytest.approx(
        3 * 3 * 4 * 256 * 136 / 2**20, abs=0.01
    )
    assert re.search(r"LOOM0 ran [1-9]\d* nodes", taken.stderr)
    assert taken.stdout == usual.stdout


def test_fit_counts_the_arena_and_a_cache_on_the_host(hexloom: Programs, real: Path) -> None:
    def planned(*options: str) -> float:
        run = hexloom.run("llama-fit-params", "-m", real, "-c", 8192, "-fitp", "on", *options)
        return sum(
            map(float, re.findall(r"^LOOM0 +(\d+) +(\d+) +(\d+)", run.stdout, re.MULTILINE)[0])
        )

    usual = planned("-fa", "on")
    assert planned("-fa", "on", "-nkvo") >= usual - 16
    scores = 8192 * 512 * size_of(real, "attention.head_count") * 4 / 2**20
    assert planned("-fa", "off") >= usual + scores


def test_workers_use_openmps_places(hexloom: Programs, tiny: Path, tmp_path: Path) -> None:
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        pytest.skip("it needs two cores")
    places = ",".join(f"{{{core}}}" for core in cores)
    bound = hexloom.with_settings(OMP_PROC_BIND="true", OMP_PLACES=places)
    with llama_server(bound, tiny, tmp_path, "-c 256 -t 2") as server:
        server.post("/completion", prompt="x" * 200, n_predict=1)
        affinities = [os.sched_getaffinity(int(thread.name)) for thread in threads_of(server.pid)]
        assert os.sched_getaffinity(server.pid) == {cores[0]}
        assert affinities.count(set(cores)) == 1
