"""Stock programs on HTP0, with every op running as Hexagon code under qemu."""

import re
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import pytest

from bench.stock import STOCK_BIN, environment
from tests.e2e.divergence import ALLOWED_RATIO, Trial
from tests.e2e.models import size_of, text_model
from tests.e2e.op_sample import Case, accepted, expect_to_pass, sample
from tests.e2e.programs import Programs

LARGEST = 100_000  # by rough_size; every float operation is emulated
PROMPT = "One, two, three,"  # with no close second, which another rounding might choose


@pytest.fixture(scope="module")
def emulator() -> Programs:
    programs = Programs("HTP0", {"HEXLOOM_TARGET": "emulator"})
    listing = programs.run("llama-completion", "--list-devices")
    assert "HTP0: Hexagon code under qemu" in listing.stdout, listing.stderr
    return programs


@pytest.mark.long
def test_a_model_larger_than_the_address_window_generates_text(
    hexloom: Programs, emulator: Programs
) -> None:
    model = text_model("Q4_0")
    assert model.stat().st_size > 64 << 20
    cramped = emulator.with_settings(
        HEXLOOM_VMEM="64M", HEXLOOM_MBUF="8M,8M", HEXLOOM_VTCM_SIZE="256K"
    )
    options = ["-no-cnv", "--no-warmup", "-ub", "8", "-v"]
    result = cramped.complete(model, PROMPT, 2, *options)
    assert result.stdout.strip()
    assert result.stdout == hexloom.complete(model, PROMPT, 2, *options).stdout
    nodes = re.search(r"HTP0 ran ([1-9]\d*) nodes", result.stderr)
    assert nodes, result.stderr[-2000:]
    assert int(nodes[1]) > 2 * size_of(model, "block_count") * 15  # for two tokens


@pytest.mark.long
@pytest.mark.parametrize(
    "others",
    [
        [{"HEXLOOM_TARGET": "checked", "HEXLOOM_NHMX": "0"}, {"HEXLOOM_TARGET": "checked"}],
        [{"HEXLOOM_TARGET": "emulator"}],
    ],
    ids=["checked", "emulator"],
)
def test_kl_divergence_is_close_to_the_cpu_targets(
    stock: Programs, hexloom: Programs, others: list[dict[str, str]], tmp_path: Path
) -> None:
    trial = Trial.of(stock, text_model("Q4_0"), tmp_path, 128, 1)
    cpu, _ = trial.run(hexloom, working=1)
    for settings in others:
        divergence, _ = trial.run(hexloom.with_settings(**settings), working=1)
        print(f"{settings}: mean KL divergence {divergence}, against {cpu} on cpu")
        assert 0 < divergence <= ALLOWED_RATIO * cpu


def test_a_q8_0_cache_is_close_to_the_cpu_target_in_f16_and_in_int8(
    stock: Programs, hexloom: Programs, tmp_path: Path
) -> None:
    trial = Trial.of(stock, text_model("Q4_0"), tmp_path, 128, 1)
    cache = ["-ctk", "q8_0", "-ctv", "q8_0"]
    cpu, _ = trial.run(hexloom, *cache, working=1)
    # With matmuls in F16, since the wide GEMM's rounding would hide that of attention.
    checked = hexloom.with_settings(HEXLOOM_TARGET="checked", HEXLOOM_KERNELS="-matmul-hmx-wide")
    halves, _ = trial.run(checked, *cache, working=1)
    int8, _ = trial.run(checked.with_settings(HEXLOOM_FA_SELECT="3"), *cache, working=1)
    assert min(halves, int8) > 0
    assert max(halves, int8) <= ALLOWED_RATIO * cpu
    assert int8 <= ALLOWED_RATIO * halves


@pytest.mark.long
def test_a_seeded_sample_of_ggmls_op_tests_passes(emulator: Programs) -> None:
    """Of each op, and for matmuls of each type, a few of the small cases that HTP0 accepts."""
    small = [case for case in accepted(emulator) if case.rough_size() <= LARGEST]
    products = [case for case in small if case.op == "MUL_MAT"]
    chosen = sample(small, lambda case: case.op, 2) + sample(products, Case.types, 1)
    expect_to_pass(emulator, chosen)


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def state_and_parent(process: Path) -> tuple[str, int]:
    try:
        state, parent = (process / "stat").read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return "gone", 0
    return state, int(parent)


def test_a_busy_emulator_ends_with_a_program_that_is_killed(emulator: Programs) -> None:
    """The batch would take minutes, and the child reads nothing from its parent meanwhile."""
    model = text_model("Q4_0")
    with subprocess.Popen(
        [STOCK_BIN / "llama-bench", "-m", model, "-p", "512", "-n", "0"],
        env=environment(plugin=True, **emulator.settings),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as parent:

        def children() -> list[Path]:
            return [p for p in Path("/proc").glob("[0-9]*") if state_and_parent(p)[1] == parent.pid]

        try:
            eventually(children)
            child = children()[0]
            # The control block, the batch, and then the model's buffers.
            eventually(lambda: (child / "maps").read_text().count("memfd:hexloom") > 3)
        finally:
            parent.send_signal(signal.SIGKILL)
    eventually(lambda: state_and_parent(child)[0] in ("gone", "Z"))
