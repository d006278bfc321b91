"""hexloom kernels, against the manual and the counts."""

import json
import re
import subprocess
from typing import Any

import pytest

from bench.npu.count import in_parallel
from bench.npu.fit import SAMPLES
from bench.stock import BUILD, ROOT
from tests.e2e.models import text_model
from tests.e2e.phone import ALL_PATHS, PHONE, paths_of
from tests.e2e.programs import Programs


def kernels(*options: str) -> str:
    return subprocess.check_output([BUILD / "hexloom", "kernels", *options], text=True)


def table() -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = json.loads(kernels("--json"))
    return rows


def test_each_kernel_has_a_name_of_its_own_and_a_self_test() -> None:
    names = [row["name"] for row in table()]
    assert len(set(names)) == len(names)
    assert [line.split()[0] for line in kernels().splitlines()] == names
    assert [row["name"] for row in table() if not row["self_test"]] == []


def test_the_manual_lists_the_table() -> None:
    page = (ROOT / "docs" / "kernels.md").read_text()
    listed = re.findall(r"^\| `(.*)` \| (.*) \| (.*) \|$", page, re.MULTILINE)
    assert listed == [(row["name"], row["needs"], row["purpose"]) for row in table()]


def test_each_matmul_and_attention_kernel_of_the_npu_is_counted() -> None:
    names = {row["name"] for row in table() if row["needs"] != "AMX"}
    assert set(SAMPLES) <= names
    assert {name for name in names if re.match("matmul|decode|prefill", name)} <= set(SAMPLES)


def spoilt(name: str) -> dict[str, str]:
    """Settings of a phone on which that kernel computes nothing."""
    number = [row["name"] for row in table()].index(name)
    return PHONE | {"STAND_IN_FAULT": "idle-kernel", "STAND_IN_KERNEL": str(number)}


def expect_right_text_without(names: list[str]) -> None:
    model = text_model("Q4_0")
    arguments = (
        model,
        "One, two, three, four, five, six,",
        2,
        "-no-cnv",
        "--no-warmup",
        "-c",
        "64",
    )
    right = Programs("CPU").complete(*arguments).stdout
    runs = in_parallel(
        lambda name: Programs("HTP0", spoilt(name)).complete(*arguments, "-v"),
        [(name,) for name in names],
    )
    for name, run in zip(names, runs, strict=True):
        assert re.findall(r"hexloom: (.*) fails the self-test", run.stderr) == [
            f"the kernel {name}"
        ]
        assert paths_of(run.stderr) == ALL_PATHS
        assert re.search(r"HTP0 ran [1-9]", run.stderr), name
        assert run.stdout == right, name


def test_a_faulty_kernel_is_switched_off_alone() -> None:
    expect_right_text_without(["matmul-gemv", "rows"])


@pytest.mark.long
def test_any_faulty_kernel_is_switched_off_alone() -> None:
    expect_right_text_without([row["name"] for row in table() if row["needs"] != "AMX"])
