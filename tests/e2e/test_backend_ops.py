"""ggml's own op tests pass. They also pass an op that is refused, so what ran is counted."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field

import pytest

from tests.e2e.coverage import cases_of, documented, op_cases, op_table, share_run
from tests.e2e.programs import Programs


def floors() -> dict[str, int]:
    """The fewest cases of each op that must run and pass: those that the manual claims."""
    rows = re.findall(r"^\| (\w+) \| (\d+) \|", documented("ops"), re.MULTILINE)
    assert rows
    return {op: int(count) for op, count in rows}


@dataclass
class Tally:
    passed: Counter[str] = field(default_factory=Counter)
    refused: Counter[str] = field(default_factory=Counter)
    failed: list[str] = field(default_factory=list)


def tally(report: str) -> Tally:
    counts = Tally()
    for case in cases_of(report):
        op = case["op_name"]
        if case["error_message"] == "not supported":
            counts.refused[op] += 1
        elif case["error_message"] or case["supported"] != "1":
            counts.failed.append(f"{op}({case['op_params']}): {case['error_message']}")
        else:
            counts.passed[op] += 1
    return counts


# No size above 999, and attention only over its shortest caches. The rest takes ggml's reference
# many minutes.
SMALL = r"^(?!.*[=,\[]\d{4,}[,\]])(?!hsk=.*kv=512)(?!type_a=(iq[123]|tq))"


def test_the_small_cases_pass_and_are_counted(hexloom: Programs) -> None:
    options = ["-b", hexloom.device, "--output", "csv", "-p", SMALL, "-j", "2"]
    result = hexloom.run("test-backend-ops", *options, check=False)
    counts = tally(result.stdout)
    print(f"{counts.passed.total()} passed in {len(counts.passed)} ops")
    assert not counts.failed
    assert result.returncode == 0, result.stderr[-4000:]
    assert counts.passed.total() >= 11500
    assert len(counts.passed) >= 100


@pytest.mark.long
def test_no_case_fails_and_enough_of_them_run(hexloom: Programs) -> None:
    options = ["-b", hexloom.device, "--output", "csv", "-j", str(len(os.sched_getaffinity(0)))]
    result = hexloom.run("test-backend-ops", *options, check=False)
    counts = tally(result.stdout)
    for op in sorted(counts.passed | counts.refused):
        print(f"{op:32} {counts.passed[op]:6} passed {counts.refused[op]:6} refused")
    print(f"{counts.passed.total()} passed, {counts.refused.total()} refused")

    assert not counts.failed
    assert result.returncode == 0, result.stderr[-4000:]
    assert not {
        op: counts.passed[op] for op, floor in floors().items() if counts.passed[op] < floor
    }


def test_the_manual_counts_the_cases_and_nearly_all_of_them_run(hexloom: Programs) -> None:
    ops = op_cases(hexloom)
    run, possible = share_run(ops)
    assert run >= 0.95 * possible
    assert op_table(ops) == documented("ops"), "run scripts/refresh-ops"
