"""hexloom kernels, against the manual and the counts."""

import json
import re
import subprocess
from typing import Any

from bench.npu.fit import SAMPLES
from bench.stock import BUILD, ROOT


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
