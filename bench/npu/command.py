"""Counts what a shipped device library executes, and models its time. Times nothing."""

import argparse
import subprocess
from pathlib import Path

from bench.npu import fit, table
from bench.npu.count import MACHINES, Chip
from bench.npu.report import describe
from bench.npu.workloads import MATMULS, ROW_OPS, Model, Op
from bench.random_model import SHAPES
from bench.stock import BUILD

_OPS = {
    **dict.fromkeys(MATMULS, "ROWS COLUMNS TOKENS"),
    "experts": "ROWS COLUMNS TOKENS EXPERTS USED",
    **dict.fromkeys(("attention", "rotated-attention"), "HEADS KV_HEADS HEAD_SIZE KEYS TOKENS"),
    **dict.fromkeys(ROW_OPS, "COLUMNS ROWS TOKENS"),
}
_REFRESHED = ["rates", "counts", "table"]


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    add = shared.add_argument
    add("--machine", type=str.lower, choices=MACHINES, default="v79", help="default: v79")
    add("--vtcm-cycles", type=_positive, default=0, help="of a scalar load, in place of 40")
    add("--functions", type=_positive, default=16, help="how many to list; default: 16")
    add("--build", type=Path, default=BUILD, metavar="DIR", help="another build to count")
    parser = argparse.ArgumentParser("scripts/bench --npu", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, sizes in _OPS.items():
        command = commands.add_parser(name, parents=[shared], help=f"one op: TYPE {sizes}")
        command.add_argument("type", type=str.upper, metavar="TYPE")
        for size in sizes.split():
            command.add_argument(size, type=_positive)
    model = commands.add_parser("model", parents=[shared], help="one batch: SHAPE TYPE TOKENS")
    model.add_argument("shape", type=str.lower, choices=SHAPES)
    model.add_argument("type", type=str.upper, metavar="TYPE", help="a weight type, or Q4_K_M")
    model.add_argument("tokens", type=_positive, metavar="TOKENS")
    model.add_argument("--depth", type=int, default=0, help="tokens that are in the cache")
    model.add_argument("--cache", type=str.upper, default="F16", help="its type; default: F16")
    commands.add_parser("types", parents=[shared], help="packets for a tile of each weight type")
    refresh = commands.add_parser("refresh", help="count again, and rewrite what stands on counts")
    refresh.add_argument("--only", nargs="+", choices=_REFRESHED, default=_REFRESHED)
    return parser


def _refresh(parts: list[str]) -> None:
    if "rates" in parts:
        fit.refit()
        subprocess.run(["cmake", "--build", BUILD, "--target", "hexloom"], check=True)
    if "counts" in parts:
        table.hold()
    if "table" in parts:
        table.rewrite_page()


def run(arguments: list[str]) -> None:
    options = _parser().parse_args(arguments)
    if options.command == "refresh":
        _refresh(options.only)
        return
    chip = Chip(options.machine, options.vtcm_cycles, options.build.absolute())
    if options.command == "types":
        print(table.of_types(chip))
        return
    work: Op | Model
    if options.command == "model":
        work = Model(options.shape, options.type, options.tokens, options.depth, options.cache)
    else:
        sizes = tuple(getattr(options, size) for size in _OPS[options.command].split())
        work = Op(options.command, options.type, sizes)
    print(describe(work, chip, work.count(chip), options.functions))
