"""How a device's profile is made, stored, and used by the tools. No test asserts a speed."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from bench.hollow_model import TINY, hollow_model
from bench.stock import ROOT
from tests.e2e.engines import Phone
from tests.e2e.models import text_model
from tests.e2e.phone import ALL_PATHS, DMA, paths_of
from tests.e2e.tool import run_tool

MEASURED = "hexloom: measured this device"
STORED = ROOT / "tests" / "host" / "profile" / "version_1.json"


@pytest.fixture
def phone(tmp_path: Path) -> Phone:
    return Phone(tmp_path / "profiles")


def test_a_device_is_measured_once_and_an_npu_that_is_far_slower_stays_idle(phone: Phone) -> None:
    first = phone.start(HEXLOOM_TARGET="Auto")
    assert first.count(MEASURED) == 1
    phone.settle()
    before = phone.file.read_bytes()
    again = phone.start()
    assert MEASURED not in again
    assert "idle while the host works" in again
    assert phone.file.read_bytes() == before

    phone.file.write_bytes(before[:-9])
    assert re.search(f"(?s)is not JSON, or is cut short.*{MEASURED}", phone.start())
    phone.settle(workers=3)  # as if another program had held a unit
    assert MEASURED in phone.start()
    phone.settle()
    assert MEASURED in phone.start(STAND_IN_FIRMWARE="2")


def test_a_profile_that_was_taken_under_load_is_taken_again(phone: Phone) -> None:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as loop:
            try:
                assert f"{MEASURED} under load" in phone.start()
            finally:
                loop.kill()
        assert MEASURED in phone.start()
        assert phone.file.exists(), "the second has taken the place of the first"
    finally:
        os.sched_setaffinity(0, cores)


def test_a_verdict_spares_the_search_and_vouches_for_nothing(phone: Phone) -> None:
    def processes(log: str) -> int:
        return log.count("stand-in saw: waking within")

    faulty = {"STAND_IN_FAULT": "journal,dma-ends-early", "HEXLOOM_NHMX": "0"}
    phone.start(HEXLOOM_NHMX="0")
    phone.settle()
    found = phone.start(**faulty)
    assert "DMA fails the self-test" in found
    assert processes(found) > 1
    phone.settle()
    later = phone.start(**faulty)
    assert (processes(later), paths_of(later)) == (1, {"qfloat"})
    assert "stays off, which costs speed: DMA." in later
    assert MEASURED not in later

    report = run_tool("bench", "--json", **phone.programs(HEXLOOM_NHMX="0").settings)
    assert json.loads(report.stdout)["profile"] == phone.profile()
    assert paths_of(phone.start(HEXLOOM_NHMX="0")) == {"qfloat"} | DMA


def test_without_a_writable_folder_each_start_measures(phone: Phone) -> None:
    phone.folder.write_text("a file")
    log = phone.start()
    assert f"{MEASURED}, as each start will: " in log
    assert paths_of(log) == ALL_PATHS


def test_a_list_of_devices_gets_the_npu_alone(phone: Phone) -> None:
    assert "hexloom: target hexagon, by default" in phone.start(GGML_HEXAGON_NDEV="1")
    assert not phone.folder.exists()


@pytest.mark.parametrize(
    ("chip", "costs"),
    [
        ("v73", "gigahertz=0.6,dma_rate=30,dma_queue_rate=20,half_product_cycles=40"),
        *(
            pytest.param(chip, "", marks=pytest.mark.long)
            for chip in ("v68", "v69", "v73", "v73-small", "v75", "v79", "v81")
        ),
    ],
)
def test_the_constants_behind_the_modelled_clock_are_measured(
    phone: Phone, chip: str, costs: str
) -> None:
    phone.start(STAND_IN_CLOCK="modelled", STAND_IN_VERSION=chip, STAND_IN_COSTS=costs)
    model = text_model("Q4_0")
    table = json.loads(run_tool("explain", model, "--json", "--machine", chip).stdout)
    true = {name: cost["value"] for name, cost in table["modelled"]["costs"].items()}
    true |= {name: float(value) for name, value in re.findall(r"(\w+)=([\d.]+)", costs)}
    measured = phone.profile()["npu"]["costs"]
    assert len(measured) >= 19
    assert measured == pytest.approx({name: true[name] for name in measured}, rel=0.1)

    host = json.loads(STORED.read_text())["profile"]["host"]  # whatever this machine's speed
    phone.settle(host)
    plan = run_tool("explain", model, "--json", "--profile", phone.file, "--tokens", "512")
    assert json.loads(plan.stdout)["engine"] == "npu"


def test_explain_shows_which_engine_takes_which_batch(tmp_path: Path) -> None:
    model = hollow_model(tmp_path / "model.gguf", TINY, "Q4_0")
    saved_again = tmp_path / "my report.json"
    saved_again.write_text(STORED.read_text(), encoding="utf-16", newline="\r\n")
    plan = json.loads(run_tool("explain", model, "--json", "--profile", saved_again).stdout)
    assert (plan["machine"]["chip"], plan["engine"]) == ("Snapdragon 8 Gen 2", "host")
    assert (plan["machine"]["workers"], plan["machine"]["vector_bytes"]) == (5, 16)
    rows = plan["engines"]
    assert [row["tokens"] for row in rows] == [1 << power for power in range(10)]
    assert rows[-1]["engine"] == "npu"
    assert rows[0]["host_tokens_per_second"] == plan["modelled_tokens_per_second"]
    for row in rows:
        is_faster = row["npu_tokens_per_second"] > row["host_tokens_per_second"]
        assert row["engine"] == ("npu" if is_faster else "host")

    text = run_tool("explain", model, "--profile", STORED, "--tokens", "512").stdout
    assert "tokens a second on the NPU" in text
    assert re.search(
        r"(?s)\n +1 +[\d.]+ +[\d.]+  the host\n.* 512 +[\d.]+ +[\d.]+  the NPU\n", text
    )


def test_explain_takes_the_report_of_a_machine_with_no_npu(tmp_path: Path) -> None:
    model = hollow_model(tmp_path / "model.gguf", TINY, "Q4_0")
    report = tmp_path / "report.json"
    report.write_text(run_tool("bench", "--json").stdout)
    plan = json.loads(run_tool("explain", model, "--json", "--profile", report).stdout)
    assert {row["engine"] for row in plan["engines"]} == {"host"}

    report.write_bytes(model.read_bytes()[:1000])
    for path, words in [(report, "is not JSON"), (tmp_path, "cannot read")]:
        refused = run_tool("explain", model, "--profile", path)
        assert (refused.returncode, refused.stdout) == (1, "")
        assert words in refused.stderr
