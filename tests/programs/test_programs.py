"""An installed Hexloom in other people's builds. scripts/test-programs runs this."""

import json
import os
import platform
import re
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from bench.stock import ROOT, STOCK_BIN, environment, model_file
from tests.e2e.peers import from_conda_forge, from_pypi
from tests.programs.diffusion_model import random_diffusion_model
from tests.programs.transcribe import TRANSCRIBE

# The bin/ of a virtual environment with the wheel.
INSTALLED = Path(os.environ["HEXLOOM_TEST_INSTALLED"])
EXEC: list[str | Path] = [INSTALLED / "hexloom", "exec", "--"]
PROMPT = "The first five planets from the Sun are Mercury,"
SENTENCE = "The weather is very nice today and the children play in the garden."


def run(*command: str | Path, **settings: str) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(
        command,
        env=environment(plugin=False, **settings),
        cwd="/",
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    assert result.returncode == 0, result.stderr[-4000:]
    return result


def check_that_hexloom_ran(log: str, op: str = "MUL_MAT") -> None:
    """HEXLOOM_VERBOSE lists the planned ops. A device that refused a node of the graph says so."""
    assert len(re.findall(rf"LOOM0 stage \d+ .*{op}", log)) > 1, log[-4000:]
    assert not re.findall(r".*of this graph's ops to the CPU.*", log)


def compare(command: list[str | Path], ours: list[str], theirs: list[str], **settings: str) -> str:
    """Gives the output, which must be the same on Hexloom and on the program's CPU backend."""
    with_hexloom = run(*EXEC, *command, *ours, HEXLOOM_VERBOSE="1", **settings)
    check_that_hexloom_ran(with_hexloom.stderr)
    assert "the program gets LOOM0" in with_hexloom.stderr
    assert with_hexloom.stdout == run(*command, *theirs, **settings).stdout
    return with_hexloom.stdout


@pytest.fixture(scope="module")
def model() -> Path:
    return model_file("smollm2-135m", "Q8_0")


@pytest.fixture(scope="module")
def speech(tmp_path_factory: pytest.TempPathFactory) -> Path:
    file = tmp_path_factory.mktemp("speech") / "speech.wav"
    subprocess.run(["espeak-ng", "-s", "140", "-w", file, SENTENCE], check=True)
    return file


def programs_of(package: str) -> Path:
    return STOCK_BIN if package == "debian" else from_conda_forge(package) / "bin"


@pytest.mark.parametrize("package", ["llama.cpp=9222=cpu*", "debian"])
def test_llama_cpp(package: str, model: Path) -> None:
    command: list[str | Path] = [programs_of(package) / "llama-completion", "-m", model]
    command += ["-p", PROMPT, *"-n 8 -c 256 --temp 0 -no-cnv -v".split()]
    assert "Venus, Earth" in compare(command, [], ["-dev", "none"])


@pytest.mark.parametrize("package", ["whisper.cpp=1.8.3", "debian"])
def test_whisper_cpp(package: str, speech: Path) -> None:
    command: list[str | Path] = [programs_of(package) / "whisper-cli", "-f", speech]
    command += ["-m", model_file("whisper-tiny", "F16"), *"-nt -t 2 -bs 1 -bo 1 -ac 512".split()]
    assert "children" in compare(command, [], ["--no-gpu"])


def in_python(code: str, requirement: str, *arguments: str | Path) -> str:
    """Runs the code with hexloom.load(), under `hexloom exec`, and without Hexloom."""
    path = str(from_pypi(requirement))
    python: list[str | Path] = [INSTALLED / "python", "-c"]
    expected = run(*python, code, *arguments, PYTHONPATH=path).stdout
    for command in ([*python, f"import hexloom; hexloom.load()\n{code}"], [*EXEC, *python, code]):
        result = run(*command, *arguments, PYTHONPATH=path, HEXLOOM_VERBOSE="1")
        check_that_hexloom_ran(result.stderr)
        assert result.stdout == expected
    return expected


def test_llama_cpp_python(model: Path) -> None:
    """pip compiles it, which takes some minutes the first time."""
    code = """import llama_cpp, sys
model = llama_cpp.Llama(sys.argv[1], n_gpu_layers=-1, n_ctx=256)
print(model(sys.argv[2], max_tokens=8, temperature=0)["choices"][0]["text"])"""
    assert "Venus, Earth" in in_python(code, "llama-cpp-python==0.3.38", model, PROMPT)


def test_pywhispercpp(speech: Path) -> None:
    model = model_file("whisper-tiny", "F16")
    assert "children" in in_python(TRANSCRIBE, "pywhispercpp==1.5.1", model, speech)


@pytest.fixture(scope="module")
def diffusion_model(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    file = random_diffusion_model(tmp_path_factory.mktemp("diffusion") / "random.gguf")
    yield file
    file.unlink()


@pytest.mark.parametrize("direct", ["", "direct"])
def test_stable_diffusion_cpp_python(direct: str, diffusion_model: Path) -> None:
    """pip compiles it too. Convolution and attention are matmuls, or else ops of their own."""
    code = """import sys
from stable_diffusion_cpp import StableDiffusion
names = ["flash_attn", "diffusion_flash_attn", "diffusion_conv_direct", "vae_conv_direct"]
options = dict.fromkeys(names, bool(sys.argv[2]))
model = StableDiffusion(sys.argv[1], vae_decode_only=True, n_threads=2, **options)
[image] = model.generate_image("a garden", width=64, height=64, sample_steps=2, cfg_scale=1)
print("pixels", image.tobytes().hex())"""
    path = str(from_pypi("stable-diffusion-cpp-python==0.4.7"))
    command: list[str | Path] = [INSTALLED / "python", "-c", code, diffusion_model, direct]
    ours = run(*EXEC, *command, PYTHONPATH=path, HEXLOOM_VERBOSE="1")
    check_that_hexloom_ran(ours.stdout + ours.stderr, "CONV_2D" if direct else "GROUP_NORM")
    drawn, expected = (
        np.frombuffer(bytes.fromhex(result.stdout.split("pixels ")[1].split()[0]), np.uint8)
        for result in (ours, run(*command, PYTHONPATH=path))
    )
    assert expected.std() > 10  # not a blank picture
    # Two values on either side of a step round to neighbouring levels.
    assert np.abs(drawn.astype(int) - expected).max() <= 1


def test_the_oldest_glibc(model: Path) -> None:
    """conda-forge's llama.cpp runs on the glibc 2.28 that the packages are linked against."""
    sysroots = Path(run(ROOT / "scripts" / "setup-sysroots").stdout.strip())
    old = sysroots / f"{platform.machine()}-conda-linux-gnu" / "sysroot" / "lib64"
    [loader] = old.glob("ld-linux*.so.*")
    plugin = run(INSTALLED / "python", "-c", "import hexloom; print(hexloom.plugin_path())").stdout
    command: list[str | Path] = [loader, "--library-path", old]
    command += [programs_of("llama.cpp=9222=cpu*") / "llama-completion", "-m", model, "-p", PROMPT]
    command += "-n 8 -c 256 --temp 0 -no-cnv -v -dev LOOM0".split()
    result = run(*command, GGML_BACKEND_PATH=plugin.strip(), HEXLOOM_VERBOSE="1", LD_DEBUG="libs")
    assert set(re.findall(r"calling init: (.*)/libc\.so", result.stderr)) == {str(old)}
    check_that_hexloom_ran(result.stderr)
    assert "Venus, Earth" in result.stdout


def post(address: str, path: str, body: dict[str, Any] | None = None) -> Any:
    data = json.dumps(body).encode() if body else None
    request = urllib.request.Request(f"http://{address}{path}", data)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)


@contextmanager
def ollama_server(command: list[str | Path], log: Path, settings: dict[str, str]) -> Iterator[str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    env = environment(plugin=False, OLLAMA_HOST=address, OLLAMA_NO_CLOUD="1", **settings)
    with (
        log.open("w") as file,
        subprocess.Popen([*command, "serve"], env=env, stderr=file) as server,
    ):
        try:
            while server.poll() is None:
                with suppress(OSError):
                    post(address, "/api/version")
                    break
                time.sleep(0.2)
            yield address
        finally:
            server.terminate()


@pytest.mark.parametrize("own_engine", ["0", "1"])
def test_ollama(own_engine: str, model: Path, tmp_path: Path) -> None:
    """It has two runners: one on llama.cpp, and one with graphs of its own."""
    ollama = from_conda_forge("ollama=0.24.0=cpu*") / "bin" / "ollama"
    settings = {"HOME": str(tmp_path), "OLLAMA_NEW_ENGINE": own_engine, "OLLAMA_DEBUG": "1"}
    settings |= {"OLLAMA_MODELS": str(tmp_path / "models"), "HEXLOOM_VERBOSE": "1"}
    (tmp_path / "Modelfile").write_text(f"FROM {model}\n")
    options = {"temperature": 0, "num_predict": 8, "num_ctx": 256, "num_thread": 2}
    request = {"model": "small", "prompt": PROMPT, "raw": True, "stream": False, "options": options}
    answers = []
    for name, command in (("ours", [*EXEC, ollama]), ("theirs", [ollama])):
        with ollama_server([*command], tmp_path / name, settings) as address:
            if name == "ours":
                modelfile = tmp_path / "Modelfile"
                run(ollama, "create", "small", "-f", modelfile, OLLAMA_HOST=address, **settings)
            answers.append(post(address, "/api/generate", request)["response"])
    check_that_hexloom_ran((tmp_path / "ours").read_text(errors="replace"))
    assert "Venus, Earth" in answers[0]
    assert answers[0] == answers[1]


@pytest.mark.parametrize("own_engine", ["0", "1"])
def test_ollama_keeps_its_context_and_cache(own_engine: str, model: Path, tmp_path: Path) -> None:
    """It chooses its context by its devices' memory, and flash attention by their libraries."""
    ollama = from_conda_forge("ollama=0.24.0=cpu*") / "bin" / "ollama"
    settings = {"HOME": str(tmp_path), "OLLAMA_MODELS": str(tmp_path / "models")}
    settings |= {"OLLAMA_NEW_ENGINE": own_engine, "HEXLOOM_VERBOSE": "1"}
    settings |= {"OLLAMA_FLASH_ATTENTION": "1", "OLLAMA_KV_CACHE_TYPE": "q8_0"}
    modelfile = tmp_path / "Modelfile"
    modelfile.write_text(f"FROM {model}\n")
    options = {"temperature": 0, "num_predict": 8, "num_thread": 2}
    request = {"model": "small", "prompt": PROMPT, "raw": True, "stream": False, "options": options}
    choices = []
    for name, command in (("ours", [*EXEC, ollama]), ("theirs", [ollama])):
        with ollama_server([*command], tmp_path / name, settings) as address:
            if name == "ours":
                run(ollama, "create", "small", "-f", modelfile, OLLAMA_HOST=address, **settings)
            assert "Venus, Earth" in post(address, "/api/generate", request)["response"]
        log = (tmp_path / name).read_text(errors="replace")
        choices.append(set(re.findall(r"FlashAttention:\w+ KvSize:\d+ KvCacheType:\w*", log)))
    assert choices == [{"FlashAttention:Enabled KvSize:4096 KvCacheType:q8_0"}] * 2
    log = (tmp_path / "ours").read_text(errors="replace")
    check_that_hexloom_ran(log, "FLASH_ATTN_EXT")
    assert "another meaning" not in log
