"""The models behind `scripts/bench --amx` and `--neon`, on streams whose cycles are known."""

import pytest

from bench.amx.core import Core, Executed
from bench.amx.listing import decode
from bench.neon import mca, stream

TURNS = 200


def cycles_a_turn(*texts: str, renames_tiles: bool = True) -> float:
    core = Core(range(0), renames_tiles=renames_tiles)
    for _ in range(TURNS):
        for text in texts:
            core.execute(Executed(decode(text), address=0, stride=64, rows=16))
    return core.retired / TURNS


@pytest.mark.parametrize(
    ("text", "cycles"),
    [
        ("tdpbssd\t%tmm2, %tmm1, %tmm0", 16),
        ("tileloadd\t(%rax,%rcx), %tmm0", 8),
        ("tilestored\t%tmm0, (%rax,%rcx)", 16),
        ("vpaddd\t%zmm0, %zmm1, %zmm2", 0.5),
        ("vpslld\t$0x3, %zmm1, %zmm2", 1),
        ("vfmadd231ps\t%zmm0, %zmm1, %zmm2", 4),
    ],
)
def test_the_xeon_repeats_an_instruction_at_its_published_rate(text: str, cycles: float) -> None:
    assert cycles_a_turn(text) == pytest.approx(cycles, rel=0.05)


def test_a_tile_that_is_not_renamed_waits_for_its_last_use() -> None:
    turn = ("tileloadd\t(%rax,%rcx), %tmm1", "tdpbssd\t%tmm2, %tmm1, %tmm0")
    assert cycles_a_turn(*turn) == pytest.approx(16, rel=0.05)
    assert cycles_a_turn(*turn, renames_tiles=False) == pytest.approx(45 + 52, rel=0.05)


def test_arm_loops_count_by_how_often_they_ran() -> None:
    def loop(address: int, word: int) -> stream.Block:
        return stream.Block(address, word.to_bytes(4, "little") * 100)

    additions = loop(0x2000, 0x4EA28420)  # add v0.4s, v1.4s, v2.4s: two a cycle
    chain = loop(0x1000, 0x4EA28400)  # add v0.4s, v0.4s, v2.4s: two cycles each
    stretches = stream.stretches([additions] * 600 + [chain] * 200)
    assert len(stretches) == 2
    assert mca.cycles(stretches, ["neoverse-n1"]) == [pytest.approx(30000 + 40000, rel=0.02)]
