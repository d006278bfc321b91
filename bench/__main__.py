"""Compare llama-bench with and without Hexloom, in paired rounds."""

import argparse
import os
import platform
import re
import shlex
import subprocess
import sys
from pathlib import Path

from bench import chart, contenders, packets, parity, rounds, table
from bench.amx import table as amx
from bench.contenders import CONTROL, HEXLOOM, STOCK, UNFUSED, BenchError
from bench.many_cores import command as many_cores
from bench.neon import table as neon
from bench.npu import command as npu
from bench.random_model import SHAPES
from bench.results import Results
from bench.rows import LOAD, QUICK, SHORT_WORK, SUITES, WORK, Model, Row
from bench.stock import BUILD


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _model(text: str) -> Model:
    shape, _, weight_type = text.strip().replace(" ", ":").partition(":")
    if shape.lower() not in SHAPES or not weight_type:
        raise argparse.ArgumentTypeError(f"expected SHAPE:TYPE, with one of {', '.join(SHAPES)}")
    return Model(shape.lower(), weight_type.upper())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    source = parser.add_mutually_exclusive_group().add_argument
    source("--quick", action="store_true", help="the smallest model alone: about two minutes")
    source(
        "--suite",
        nargs="+",
        type=str.lower,
        choices=[*SUITES, "all"],
        default=["main"],
        help="six models (main, the default), long context, other types, whisper, load and memory",
    )
    source("--model", nargs="+", type=_model, metavar="SHAPE:TYPE", help="such as llama-1b:Q6_K")
    source("--report", type=Path, metavar="JSON", help="time nothing; report saved results again")
    source("--packets", action="store_true", help="time nothing; count Hexagon packets for a tile")
    source("--amx", action="store_true", help="time nothing; model a Xeon's cycles with AMX")
    source("--neon", nargs="*", metavar="TYPE", help="time nothing; model Arm cycles, stock's too")
    source(
        "--parity",
        nargs="*",
        choices=["memory", "time"],
        help="what the plug-in could cost: memory, a warm start, -ngl 0 and -ncmoe",
    )
    source("--npu", nargs=argparse.REMAINDER, help="count and model the NPU; see --npu --help")
    source("--cores", nargs=argparse.REMAINDER, help="simulate many cores; see --cores --help")
    add = parser.add_argument
    add("--rows", nargs="+", metavar="TEXT", help="only models whose name and type hold a TEXT")
    add("--work", nargs="+", type=str.lower, choices=[*WORK, LOAD], help="only this work")
    add("--rounds", type=_positive, default=9, help="default: %(default)s")
    cores = len(os.sched_getaffinity(0))
    add("-t", "--threads", type=_positive, default=cores, help="default: %(default)s")
    add("--peer", type=Path, metavar="PATH", help="another llama-bench, such as ik_llama.cpp's")
    add("--peer-flags", metavar="FLAGS", help="in place of its best, as in --peer-flags='-fa 0'")
    add("--fusion", action="store_true", help="also run with HEXLOOM_OPFUSION=0")
    add("--output", type=Path, default=BUILD / "bench", metavar="DIR", help="default: build/bench")
    return parser


def select_rows(options: argparse.Namespace) -> list[Row]:
    rows: list[Row]
    if options.model:
        rows = [(model, work) for model in options.model for work in options.work or SHORT_WORK]
    elif options.quick:
        rows = QUICK
    else:
        suites = SUITES if "all" in options.suite else options.suite
        rows = [row for suite in suites for row in SUITES[suite]]
    texts = [text.lower().replace(":", " ") for text in options.rows or [""]]
    return [
        (model, work)
        for model, work in dict.fromkeys(rows)
        if work in (options.work or [work]) and any(text in str(model).lower() for text in texts)
    ]


def _processor() -> str:
    name = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return name[1] if name else platform.machine()


def _report(results: Results, folder: Path) -> None:
    text = table.markdown(results)
    print(text)
    results.save(folder / "results.json")
    (folder / "results.md").write_text(text)
    if any(row.work in WORK for row in results.speeds):
        chart.draw(results, folder / "results.svg")
    else:
        (folder / "results.svg").unlink(missing_ok=True)
    print(f"hexloom: the results are in {folder}", file=sys.stderr)


def _run(options: argparse.Namespace) -> None:
    rows = select_rows(options)
    if not rows:
        raise BenchError("no row of the chosen suites matches --rows and --work; try --suite all")
    field = [STOCK, HEXLOOM, CONTROL, *([UNFUSED] if options.fusion else [])]
    if os.environ.get("HEXLOOM_ISA", "").strip().lower() == "avx2":
        field = contenders.with_avx2_alone(field)
    if options.peer:
        field += contenders.peer_contenders(options.peer.absolute(), options.peer_flags)
    contenders.require_plugin()
    results = Results(
        command=shlex.join(["scripts/bench", *sys.argv[1:]]),
        processor=_processor(),
        threads=options.threads,
        rounds=options.rounds,
        settings={
            name: value
            for name, value in os.environ.items()
            if name.startswith("HEXLOOM_") and name != "HEXLOOM_CACHE"
        },
    )
    try:
        rounds.measure(rows, field, results)
    finally:  # a long run that stops early keeps the models that it finished
        if results.speeds or results.loads:
            _report(results, options.output)


def main() -> None:
    options = _parser().parse_args()
    try:
        options.output.mkdir(parents=True, exist_ok=True)
        if options.packets:
            print(packets.markdown())
        elif options.amx:
            print(amx.markdown())
        elif options.neon is not None:
            print(neon.markdown(options.neon))
        elif options.npu is not None:
            npu.run(options.npu)
        elif options.cores is not None:
            many_cores.run(options.cores, options.output)
        elif options.parity is not None:
            parity.run(options.parity, options.threads, options.rounds, options.output)
        elif options.report:
            _report(Results.load(options.report), options.output)
        else:
            _run(options)
    except (BenchError, OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"hexloom: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
