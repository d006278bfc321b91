"""Start-up on the stand-in: FastRPC's habits, other programs, votes, and seeded faults."""

import json
import re
from pathlib import Path

import pytest

from bench.stock import STAND_IN
from tests.e2e.phone import ALL_PATHS, DMA, HMX, PHONE, paths_of, start_up
from tests.e2e.programs import Programs
from tests.e2e.tool import run_tool

NO_HMX = {"HEXLOOM_NHMX": "0"}


def journal(version: int = 73, fault: str = "", /, **settings: str) -> list[str]:
    """What the stand-in saw of a program's session, from its start to the program's end."""
    return re.findall(r"stand-in saw: (.*)", start_up(f"journal,{fault}", version, **settings))


@pytest.mark.parametrize("version", [73, 75])
def test_a_session_votes_for_the_clocks_of_its_version_and_stops_in_order(version: int) -> None:
    assert journal(version) == [
        "waking within 100 microseconds",
        "highest core and bus clocks",
        *(["highest HMX clock"] if version >= 75 else []),
        "clocks withdrawn",
        "the end of a process",
    ]


def test_a_lower_power_mode_and_a_refused_corner_vote_for_mips() -> None:
    expected = ["MIPS", "MIPS withdrawn"]
    assert journal(HEXLOOM_POWER_MODE="balanced", **NO_HMX)[1:3] == expected
    assert journal(73, "refuse-corners", **NO_HMX)[1:3] == expected


def test_polling_lasts_as_long_as_fastrpc_allows() -> None:
    assert journal(HEXLOOM_OPPOLL="1", **NO_HMX)[0] == "polling for 9999 microseconds"
    assert "this FastRPC cannot poll" in start_up("no-poll", HEXLOOM_OPPOLL="1", **NO_HMX)


@pytest.mark.parametrize(
    ("fault", "words", "lost"),
    [
        ("refuse-hmx-clock,flaky-map", "refuses the vote for the highest HMX clock", set()),
        ("refuse-hmx-power", "HMX has no power", HMX),
        ("refuse-votes", "refuses the vote for the highest core and bus clocks", HMX),
        ("hmx-held", "HMX is held by another program", HMX),
        ("hmx-held,two-threads", "only 2 of 4 workers start", HMX),
        ("vtcm-held", "plans for 256 KiB in place of 8192", set()),
        ("vtcm-held,hmx-held,old-system", "plans for 256 KiB in place of 8192", HMX),
    ],
)
def test_what_cannot_be_had_is_done_without(fault: str, words: str, lost: set[str]) -> None:
    log = start_up(fault, 75)
    assert log.count(words) == 1
    assert "fails the self-test" not in log
    assert paths_of(log) == ALL_PATHS - lost


def test_of_two_sessions_that_can_run_together_one_has_hmx() -> None:
    log = start_up(HEXLOOM_DEVICES="HTP0:0,HTP0:1", HEXLOOM_VTCM_SIZE="4M")
    assert paths_of(log, "HTP0:0") == ALL_PATHS
    assert paths_of(log, "HTP0:1") == ALL_PATHS - HMX


@pytest.mark.parametrize(
    ("option", "lost"),
    [
        ("QFLOAT", {"qfloat"} | HMX),
        ("DMA", DMA),
        ("DMA_BYPASS", {"DMA bypass"}),
        ("NHMX", HMX),
        ("HMX_INT8", {"HMX int8"}),
    ],
)
def test_each_path_has_a_switch_that_keeps_its_fault_away(option: str, lost: set[str]) -> None:
    fault = {
        "DMA": "dma-ends-early",
        "DMA_BYPASS": "bypass-is-stale",
        "HMX_INT8": "int8-loses-high-byte",
    }
    log = start_up(fault.get(option, "hmx-at-boundary"), **{f"HEXLOOM_{option}": "0"})
    assert "fails the self-test" not in log
    assert paths_of(log) == ALL_PATHS - lost


@pytest.mark.parametrize(
    ("fault", "path", "lost"),
    [
        ("dma-drops-last-row", "DMA", DMA),
        ("dma-ends-early", "DMA", DMA),
        ("dma-cannot-write", "DMA", DMA),
        ("dma-stops-at-boundary", "DMA", DMA),
        ("dma-fourth-queue", "DMA", DMA),
        ("dma-wide-rows", "DMA", DMA),
        ("bypass-is-stale", "DMA bypass", {"DMA bypass"}),
    ],
)
def test_the_self_test_catches_a_faulty_dma_engine(fault: str, path: str, lost: set[str]) -> None:
    log = start_up(fault, 75, **NO_HMX)
    assert re.findall(r"hexloom: (.*) fails the self-test", log) == [path]
    assert paths_of(log) == ALL_PATHS - HMX - lost


@pytest.mark.parametrize(
    ("fault", "path", "lost"),
    [
        ("hmx-sums-in-halves", "HMX", HMX),
        ("hmx-at-boundary", "HMX", HMX),
        ("hmx-is-shallow", "HMX", HMX),
        ("int8-loses-high-byte", "HMX int8", {"HMX int8"}),
    ],
)
def test_the_self_test_catches_a_faulty_matrix_unit(fault: str, path: str, lost: set[str]) -> None:
    log = start_up(fault, HEXLOOM_DMA="0")
    assert re.findall(r"hexloom: (.*) fails the self-test", log) == [path]
    assert paths_of(log) == ALL_PATHS - DMA - lost


def test_a_unit_whose_halves_are_zeros_multiplies_integers() -> None:
    log = start_up("hmx-gives-zeros")
    assert "fails the self-test" not in log
    assert paths_of(log) == ALL_PATHS - {"HMX"}


def test_a_silent_npu_that_cannot_be_killed_is_not_opened_again() -> None:
    log = start_up("hang,no-kill,journal", HEXLOOM_TIMEOUT="1")
    assert "this system cannot end its process" in log
    assert log.count("stand-in saw: waking within") == 1


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("72", "take /vendor/lib64 off LD_LIBRARY_PATH"),
        ("68", "has crashed"),
        ("80000468", "the NPU's heap cannot grow"),
        ("80000481", "loads only signed code"),
        ("8000054f", "fastrpc_shell_unsigned_3"),
        ("80000442", "damaged or of another release"),
        ("80000777", "(code 0x80000777)"),
        ("ffffffff", "(code 0xffffffff)"),
    ],
)
def test_an_error_code_gets_a_cause_and_a_fix(code: str, words: str) -> None:
    assert words in start_up(STAND_IN_CODE=code)


def test_fastrpc_is_found_in_the_vendors_folder_and_its_copy_is_removed(tmp_path: Path) -> None:
    assert "take /vendor/lib64 off LD_LIBRARY_PATH" in start_up("vendor-path")
    hidden = {"LD_LIBRARY_PATH": "", "HEXLOOM_FASTRPC_DIR": str(STAND_IN), "TMPDIR": str(tmp_path)}
    assert paths_of(start_up("vendor-path", **hidden, **NO_HMX)) == ALL_PATHS - HMX
    assert list(tmp_path.iterdir()) == []

    (tmp_path / "libcdsprpc.so").write_bytes((STAND_IN / "libcdsprpc.so").read_bytes())
    log = start_up(**hidden | {"HEXLOOM_FASTRPC_DIR": str(tmp_path)})
    assert re.search(r"libvmmem.so.*copy what is missing", log)


def multiply(**settings: str) -> str:
    """The log of one small matmul on the matrix unit."""
    case = r"type_a=q4_0,type_b=f32,m=1,n=64,k=256,bs=.1,1.,nr=.1,1"
    phone = Programs("HTP0", PHONE | settings)
    return phone.run("test-backend-ops", "-b", "HTP0", "-o", "MUL_MAT", "-p", case).stderr


@pytest.mark.parametrize("version", ["73", "79"])
def test_a_profile_counts_the_chosen_hardware_events(version: str) -> None:
    events = [1, 0x102, 0x203, 0x304, 5, 0x3FF, 7, 0x108]
    log = multiply(HEXLOOM_PROFILE=",".join(map(hex, events)), STAND_IN_VERSION=version, **NO_HMX)
    lists = re.findall(r"profile-op MUL_MAT.* pmu (\[.*\])", log)
    assert lists
    for counts in map(json.loads, lists):
        # The stand-in's counters grow by their event's number for each phase of an op.
        assert counts[0] > 0
        assert counts == [counts[0] * event for event in events]


def test_a_system_without_counters_gives_times_and_says_so() -> None:
    log = multiply(HEXLOOM_PROFILE="2", STAND_IN_FAULT="qurt_pmu_set", **NO_HMX)
    assert log.count("reads no hardware counters") == 1
    assert "profile-op" in log
    assert " pmu " not in log


def test_a_workers_events_lie_within_its_ops_in_the_trace(tmp_path: Path) -> None:
    trace = tmp_path / "trace.json"
    assert "lacks some events" not in multiply(HEXLOOM_PROFILE="3", HEXLOOM_TRACE=str(trace))
    slices = [event for event in json.loads(trace.read_text()) if event["ph"] == "X"]
    ops = [each for each in slices if "op" in each["args"]]
    events = [each for each in slices if not each["args"]]
    assert {each["name"] for each in events} == {"wait for DMA", "wait for HMX", "HMX products"}
    for event in events:
        assert any(
            op["tid"] == event["tid"] and 0 <= event["ts"] - op["ts"] <= op["dur"] for op in ops
        )
    assert run_tool("report", trace).returncode == 0


def test_events_beyond_optrace_are_dropped_with_a_warning(tmp_path: Path) -> None:
    trace = tmp_path / "trace.json"
    log = multiply(HEXLOOM_OPTRACE="2", HEXLOOM_TRACE=str(trace), **NO_HMX)
    assert log.count("raise HEXLOOM_OPTRACE") == 1
    assert 2 <= trace.read_text().count("wait for DMA") <= 2 * 4
