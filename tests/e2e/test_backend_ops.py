"""ggml's own op tests pass. They also pass an op that is refused, so what ran is counted."""

import csv
import os
from collections import Counter
from dataclasses import dataclass, field

from tests.e2e.programs import Programs

# The fewest cases that must run and pass, in all and by op.
TOTAL_FLOOR = 1
FLOORS = {
    "ADD": 1,
    "FLASH_ATTN_EXT": 1,
    "GET_ROWS": 1,
    "MUL": 1,
    "MUL_MAT": 1,
    "NORM": 1,
    "RMS_NORM": 1,
    "ROPE": 1,
    "SET_ROWS": 1,
    "SOFT_MAX": 1,
}


@dataclass
class Tally:
    passed: Counter[str] = field(default_factory=Counter)
    refused: Counter[str] = field(default_factory=Counter)
    failed: list[str] = field(default_factory=list)


def tally(report: str) -> Tally:
    counts = Tally()
    for case in csv.DictReader(line for line in report.splitlines() if line.startswith('"')):
        op = case["op_name"]
        if case["error_message"] == "not supported":
            counts.refused[op] += 1
        elif case["error_message"] or case["supported"] != "1":
            counts.failed.append(f"{op}({case['op_params']}): {case['error_message']}")
        else:
            counts.passed[op] += 1
    return counts


def test_no_case_fails_and_enough_of_them_run(hexloom: Programs) -> None:
    options = ["-b", hexloom.device, "--output", "csv", "-j", str(len(os.sched_getaffinity(0)))]
    result = hexloom.run("test-backend-ops", *options, check=False)
    counts = tally(result.stdout)
    for op in sorted(counts.passed | counts.refused):
        print(f"{op:32} {counts.passed[op]:6} passed {counts.refused[op]:6} refused")
    print(f"{counts.passed.total()} passed, {counts.refused.total()} refused")

    assert not counts.failed
    assert result.returncode == 0, result.stderr[-4000:]
    assert counts.passed.total() >= TOTAL_FLOOR
    assert not {op: counts.passed[op] for op in FLOORS if counts.passed[op] < FLOORS[op]}
