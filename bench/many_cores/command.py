"""Replays the host's scheduler on simulated sockets, with tasks that were timed on this machine."""

import argparse
import json
import os
import statistics
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bench import contenders, random_blocks
from bench.markdown import markdown_table
from bench.random_model import SHAPES, Shape
from bench.stock import BUILD, environment

PROGRAM = "hexloom-many-cores"
WORKERS = [4, 8, 16, 32, 64, 128]
WORKS = ["prompt", "token"]


@dataclass(frozen=True)
class Socket:
    line_nanoseconds: float
    gigabytes_per_second: float


# docs/many-cores.md names the sources.
SOCKETS = {"ddr4": Socket(115, 171.5), "ddr5": Socket(115, 460.8)}
NEIGHBOURS_NANOSECONDS = 23


@dataclass(frozen=True)
class Run:
    """A simulated batch of a few layers and the head, and real ones of two. In nanoseconds."""

    commands: list[dict[str, Any]]
    end: float
    real: list[float]
    layers: int

    @property
    def attentions(self) -> list[int]:
        return [i for i, command in enumerate(self.commands) if "FLASH_ATTN" in command["name"]]

    @property
    def layer(self) -> range:
        """The commands of one in the middle."""
        return range(*self.attentions[1:3])

    @property
    def time(self) -> float:
        """Of the whole model, whose further layers take as long as those in the middle."""
        starts = [float(self.commands[i]["start"]) for i in self.attentions]
        layer = (starts[-2] - starts[1]) / (len(starts) - 3)
        return self.end + (self.layers - len(starts)) * layer

    @property
    def real_time(self) -> float:
        firsts, seconds = (self.commands[i]["real"] for i in self.attentions[-2:])
        rounds = zip(self.real, firsts, seconds, strict=True)
        return float(
            statistics.median_low(end + (self.layers - 2) * (b - a) for end, a, b in rounds)
        )

    @property
    def weight_bytes(self) -> float:
        sizes = [float(command["weights"]) for command in self.commands]
        return sum(sizes) + (self.layers - len(self.attentions)) * sum(sizes[i] for i in self.layer)


def two_layers(shape: Shape, path: Path) -> Path:
    """Q4_0 with the head that llama-quantize gives it. Its blocks are random."""
    head = "Q8_0" if shape.width % 256 else "Q6_K"
    random_blocks.write(replace(shape, layers=2), "Q4_0", str(path), head)
    return path


def simulate(
    model: Path, layers: int, tokens: int, passes: int, runs: Sequence[tuple[int, Socket]]
) -> dict[tuple[str, int, Socket], Run]:
    """Times only what the recording beside the model lacks."""
    command = map(str, [BUILD / PROGRAM, model, model.with_suffix(".times"), tokens, passes])
    sockets = [f"{n}:{s.line_nanoseconds}:{s.gigabytes_per_second}" for n, s in runs]
    lines = subprocess.check_output([*command, *sockets], env=environment(plugin=False))
    keys = [(work, *run) for work in WORKS for run in runs]
    return {
        key: Run(found["commands"], found["end"], found["real"], layers)
        for key, found in zip(keys, map(json.loads, lines.splitlines()), strict=True)
    }


def _print_table(head: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    print(markdown_table(head, rows), end="\n\n")


def _print_layer(title: str, run: Run) -> None:
    rows = []
    for i in run.layer:
        own, after = run.commands[i], run.commands[i + 1]
        times = (own["alone"], after["start"] - own["start"])
        rows.append([own["name"], own["tasks"], *(f"{time / 1000:.1f}" for time in times)])
    _print_table([title, "tasks", "us on one core", "us until the next starts"], rows)


def _this_machine(folder: Path) -> Socket:
    file = folder / "limits.json"
    if not file.exists():
        file.write_text(json.dumps(contenders.machine_limits(2)))
    return Socket(NEIGHBOURS_NANOSECONDS, json.loads(file.read_text())["bytes_per_second"] / 1e9)


def _socket(text: str) -> Socket:
    if text in SOCKETS:
        return SOCKETS[text]
    line, bandwidth = map(float, text.split(":"))
    return Socket(line, bandwidth)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("scripts/bench --cores", description=__doc__)
    add = parser.add_argument
    add("shapes", nargs="*", metavar="SHAPE", help="default: llama-1b and qwen3-8b")
    add("--workers", nargs="+", type=int, default=WORKERS, help="default: 4 to 128")
    add(
        "--sockets",
        nargs="+",
        type=_socket,
        default=list(SOCKETS.values()),
        metavar="NS:GB",
        help="a cache line's nanoseconds and memory's GB/s; default: ddr4 ddr5",
    )
    add("--tokens", type=int, default=512, help="of the prompt; default: %(default)s")
    add("--passes", type=int, default=3, help="of the recording; default: %(default)s")
    add("--replay", action="store_true", help="keep the last recording, for the same figures")
    add("--layer", type=int, nargs="+", default=[], metavar="WORKERS", help="show a layer's ops")
    return parser


def run(arguments: list[str], output: Path) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    if unknown := set(options.shapes) - set(SHAPES):
        parser.error(f"{unknown.pop()} is not one of {', '.join(SHAPES)}")
    if min(options.tokens, options.passes) < 2:
        parser.error("there must be two tokens and two passes, or more")
    subprocess.run(["cmake", "--build", BUILD, "--target", PROGRAM], check=True, stdout=2)
    folder = output / "cores"
    folder.mkdir(exist_ok=True)
    for old in [] if options.replay else [*folder.glob("*.times"), *folder.glob("limits.json")]:
        old.unlink()
    here = _this_machine(folder)
    checks = [(n, here) for n in (1, 2) if n <= len(os.sched_getaffinity(0))]
    counts = sorted({*options.workers, *options.layer})
    rows, errors = [], []
    for name in options.shapes or ["llama-1b", "qwen3-8b"]:
        model = two_layers(SHAPES[name], folder / f"{name}-{options.tokens}.gguf")
        wanted = checks + [(n, socket) for socket in options.sockets for n in counts]
        runs = simulate(model, SHAPES[name].layers, options.tokens, options.passes, wanted)
        model.unlink()
        for work, socket in ((work, socket) for work in WORKS for socket in options.sockets):
            title = f"{name}, {work}, {socket.gigabytes_per_second:g} GB/s"
            shares = []
            for n in counts:
                own = runs[work, n, socket]
                linear = runs[work, 1, here].time / n
                streaming = own.weight_bytes / socket.gigabytes_per_second
                shares.append(f"{(linear if work == 'prompt' else streaming) / own.time:.0%}")
                if n in options.layer:
                    _print_layer(f"{title}, {n} workers", own)
            rows.append([title, *shares])
        for work in WORKS:
            pairs = [(runs[work, *check].time, runs[work, *check].real_time) for check in checks]
            cells = [f"{a / 1e6:.1f} / {b / 1e6:.1f} ms ({a / b - 1:+.0%})" for a, b in pairs]
            errors.append([f"{name}, {work}", *cells])
    print("Simulated: a prompt's share of linear speed, and a token's share of the bandwidth.\n")
    _print_table(["Workers", *counts], rows)
    _print_table(["Simulated / real, workers", *(n for n, _ in checks)], errors)
