"""HEXLOOM_TRACE and hexloom report."""

import json
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import pytest

from bench.hollow_model import TINY, hollow_model
from bench.stock import ROOT
from tests.e2e.programs import Programs
from tests.e2e.tool import run_tool

SMALL_TRACE = ROOT / "tests" / "robustness" / "small_trace.json"
TEXT = SMALL_TRACE.read_text()


def test_a_run_writes_a_trace_with_a_lane_for_each_worker(
    hexloom: Programs, tmp_path: Path
) -> None:
    trace = tmp_path / "my trace.json"
    traced = hexloom.with_settings(HEXLOOM_TRACE=str(trace), HEXLOOM_NHVX="3")
    model = hollow_model(tmp_path / "tiny.gguf", TINY, "Q4_0")
    traced.run("llama-bench", "-m", model, "-p", 0, "-n", 5, "-r", 1, "--no-warmup")

    events = json.loads(trace.read_text())
    names = {event["args"]["name"] for event in events if event["name"] == "thread_name"}
    assert names == {"graphs", "worker 0", "worker 1", "worker 2"}
    lanes = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            lanes[event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    assert len(lanes) >= 2
    for lane in lanes.values():
        assert all(first[1] <= second[0] + 1e-4 for first, second in pairwise(lane))
    report = run_tool("report", trace).stdout
    assert report.startswith(f"{sum(event['name'] == 'graph' for event in events)} graphs")
    assert "FLASH_ATTN_EXT" in report


def test_a_trace_that_cannot_be_written_stops_nothing(hexloom: Programs, tmp_path: Path) -> None:
    traced = hexloom.with_settings(HEXLOOM_TRACE=str(tmp_path / "absent" / "trace.json"))
    model = hollow_model(tmp_path / "tiny.gguf", TINY, "Q4_0")
    log = traced.run("llama-bench", "-m", model, "-p", 0, "-n", 2, "-r", 1, "-v").stderr
    assert log.count("cannot write the trace") == 1


@pytest.mark.parametrize("text", [TEXT, "\ufeff" + TEXT.replace("\n", "\r\n")], ids=["lf", "crlf"])
def test_an_op_lasts_from_its_first_worker_to_its_last(text: str, tmp_path: Path) -> None:
    (tmp_path / "trace").write_text(text)
    rows = [line.split() for line in run_tool("report", tmp_path / "trace").stdout.splitlines()]
    assert ["80.0%", "2.00", "1", "3.0", "5.0", "MUL_MAT"] in rows
    assert ["20.0%", "0.50", "1", "1.0", "0.0", "ADD"] in rows


def test_names_stay_text_in_the_page() -> None:
    page = run_tool("report", "--html", SMALL_TRACE).stdout
    assert "&#60;script&#62;alert(&#39;x&#39;)" in page
    assert "<script" not in page
    assert page.count("<div class=lane>") == 2
    assert "width:25.0000%" in page


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty or truncated"),
        (TEXT[:300], "empty or truncated"),
        ("GGUF\3\0\0\0", "not JSON"),
        ('{"traceEvents": []}', "not written by HEXLOOM_TRACE"),
        ("[" * 100000, "not written by HEXLOOM_TRACE"),
        (TEXT.replace('"version":1', '"version":2'), "later version"),
        (TEXT.replace('"dur":500', '"dur":-5'), "out of range"),
        (TEXT.replace('"kernel"', '"colonel"'), "an event is damaged"),
    ],
    ids=range(8),
)
def test_a_bad_trace_is_refused_with_its_cause(text: str, cause: str, tmp_path: Path) -> None:
    (tmp_path / "trace").write_text(text)
    result = run_tool("report", tmp_path / "trace")
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr
