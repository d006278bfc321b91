"""Counts the packets that the silicon build's matrix-vector loops spend on a 32x32 tile."""

import re

from bench.hexagon_code import Function, count, disassemble, silicon_library

VERSIONS = ("v68", "v73")
_DOT = r"vrmpy\("
_DOTS_IN_A_TILE = 8


def packets_per_tile(functions: list[Function]) -> dict[str, float]:
    """For each weight type. A type with blocks of 256 has no loop: its whole function counts."""
    result = {}
    for function in functions:
        if name := re.search(r"::one_token<[\w:]*::(\w+)>", function.name):
            loops = [loop for loop in function.inner_loops() if count(loop, _DOT)]
            code = max(loops, key=lambda loop: count(loop, _DOT), default=function.packets)
            result[name[1]] = len(code) * _DOTS_IN_A_TILE / count(code, _DOT)
    return dict(sorted(result.items()))


def markdown() -> str:
    columns = [packets_per_tile(disassemble(silicon_library(version))) for version in VERSIONS]
    rows = [["Packets for a tile", *VERSIONS], ["---"] * (1 + len(VERSIONS))]
    rows += [[name, *(f"{column[name]:.1f}" for column in columns)] for name in columns[0]]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
