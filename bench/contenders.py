"""One run of one llama-bench: its speed, its time to the first token, or its memory."""

import json
import re
import shlex
import shutil
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from bench.rows import Work
from bench.stock import BUILD, STOCK_BIN, environment

MIB = 1 << 20


class BenchError(Exception):
    """A run gave no usable measurement."""


@dataclass(frozen=True)
class Contender:
    name: str
    program: Path = STOCK_BIN / "llama-bench"
    flags: tuple[str, ...] = ("-fa", "on")
    plugin: bool = False
    settings: dict[str, str] = field(default_factory=dict)
    ik_options: bool = False  # ik_llama.cpp spells depth and warm-up its own way


STOCK = Contender("stock")
CONTROL = Contender("control")
HEXLOOM = Contender("hexloom", plugin=True)
UNFUSED = Contender("unfused", plugin=True, settings={"HEXLOOM_OPFUSION": "0"})


def with_avx2_alone(field: list[Contender]) -> list[Contender]:
    """As on a processor that has no more. ggml picks among the variants beside its program."""
    folder = STOCK_BIN.with_name("avx2")
    folder.mkdir(exist_ok=True)
    for name in ("llama-bench", "libggml-cpu-haswell.so"):
        shutil.copy2(STOCK_BIN / name, folder)
    return [replace(contender, program=folder / "llama-bench") for contender in field]


def peer_contenders(program: Path, flags: str | None) -> list[Contender]:
    """A peer with the given flags, or else with each setting that may be its best."""
    usage = subprocess.run([program, "--help"], capture_output=True, text=True, check=False).stdout
    peer = Contender("peer", program, ("-fa", "1"), ik_options="--run-time-repack" in usage)
    if flags is not None:
        return [replace(peer, flags=tuple(shlex.split(flags)))]
    if not peer.ik_options:
        return [peer]
    return [
        replace(peer, name=f"peer -rtr {repack}", flags=(*peer.flags, "-rtr", repack))
        for repack in "01"
    ]


def command_for(contender: Contender, model: Path, work: Work, threads: int) -> list[str]:
    options = f"-t {threads} -r {work.repetitions} -p {work.prompt}"
    if work.depth and contender.ik_options:
        options += f" -n 0 -gp {work.depth},{work.generated}"
    else:
        options += f" -n {work.generated}" + (f" -d {work.depth}" if work.depth else "")
    if not work.warm_up:
        options += " -w 0" if contender.ik_options else " --no-warmup"
    return [str(contender.program), "-m", str(model), *options.split(), *contender.flags]


def _environment(contender: Contender) -> dict[str, str]:
    return environment(plugin=contender.plugin, **contender.settings)


def _failure(command: list[str], log: str) -> BenchError:
    return BenchError("\n".join([f"{shlex.join(command)} failed:", *log.splitlines()[-10:]]))


def _output(command: list[str], env: dict[str, str]) -> str:
    run = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if run.returncode:
        raise _failure(command, run.stderr)
    return run.stdout


def require_plugin() -> None:
    """llama-bench carries on without a plug-in that fails to load, and would then time stock."""
    devices = _output([str(HEXLOOM.program), "--list-devices"], _environment(HEXLOOM))
    if not re.search(r"^\s*(LOOM|HTP)0:", devices, re.MULTILINE):
        raise BenchError("llama-bench finds no Hexloom device; run scripts/setup")


def machine_limits(threads: int) -> dict[str, float]:
    command = [str(BUILD / "hexloom-limits"), "--threads", str(threads)]
    limits = json.loads(_output(command, environment(plugin=False)))
    return {name: float(limits[name]) for name in ("bytes_per_second", "macs_per_second")}


def tokens_per_second(contender: Contender, model: Path, work: Work, threads: int) -> float:
    command = [*command_for(contender, model, work, threads), "-o", "json"]
    output = _output(command, _environment(contender))
    # Some peers print other things between the pieces of their JSON.
    runs = re.findall(r'"samples_ts":\s*(\[[^\]]*\])', output)
    if len(runs) != 1:
        raise BenchError(f"{shlex.join(command)} gave {len(runs)} results instead of one")
    return statistics.median(float(sample) for sample in json.loads(runs[0]))


def speech_rates(contender: Contender, model: Path, threads: int) -> dict[str, float]:
    command = [str(STOCK_BIN / "whisper-bench"), "-m", str(model), "-t", str(threads)]
    run = subprocess.run(
        command, env=_environment(contender), capture_output=True, text=True, check=False
    )
    times = re.findall(r"(encode|decode) time =.*\( *([\d.]+) ms per run", run.stderr)
    if run.returncode or not times:
        raise _failure(command, run.stderr)
    return {work: 1000 / float(milliseconds) for work, milliseconds in times}


def seconds_to_first_token(contender: Contender, model: Path, threads: int) -> float:
    command = command_for(contender, model, Work(generated=1, warm_up=False), threads)
    # A mapped file would put off most of stock's loading.
    command += ["-o", "jsonl", *([] if contender.plugin else ["--load-mode", "none"])]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        with subprocess.Popen(
            command, env=_environment(contender), stdout=subprocess.PIPE, stderr=log
        ) as process:
            assert process.stdout
            process.stdout.readline()
            elapsed = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            raise _failure(command, log.read())
    return elapsed


def _private_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+) kB", status)))


def memory(contender: Contender, model: Path, threads: int) -> tuple[int, int]:
    """Peak RssAnon plus RssShmem; and the model file plus the buffers that llama.cpp reports."""
    command = command_for(contender, model, Work(), threads)
    command += ["-pg", "512,8", "--verbose"]
    peak = 0
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        with subprocess.Popen(
            command, env=_environment(contender), stdout=log, stderr=log
        ) as process:
            while process.poll() is None:
                peak = max(peak, _private_bytes(process.pid))
                time.sleep(0.01)
        log.seek(0)
        text = log.read()
    buffers = dict(re.findall(r"(\S+ +(?:KV|compute)) buffer size = *([\d.]+) MiB", text))
    if process.returncode or not buffers:
        raise _failure(command, text)
    return peak, model.stat().st_size + round(MIB * sum(map(float, buffers.values())))
