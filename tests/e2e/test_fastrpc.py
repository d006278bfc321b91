"""The hexagon target against tests/stand_in, which runs the real device libraries."""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from bench.stock import PLUGIN
from tests.e2e.op_sample import accepted, expect_to_pass
from tests.e2e.phone import PHONE
from tests.e2e.programs import Programs
from tests.e2e.tool import run_copy

BUILD = PLUGIN.resolve().parent
SCALAR = "libhexloom_scalar_skel.so"


def doctor(folder: Path = BUILD, /, **settings: str) -> subprocess.CompletedProcess[str]:
    return run_copy(folder / "hexloom", "doctor", **settings)


def test_without_an_npu_the_default_is_the_cpu_target() -> None:
    assert "FastRPC cannot be loaded" in doctor(HEXLOOM_TARGET="hexagon").stdout
    listing = Programs("LOOM0").run("llama-bench", "--list-devices")
    assert "LOOM0:" in listing.stdout
    assert listing.stderr.count("hexloom: target cpu, by default, since FastRPC cannot") == 1


@pytest.mark.parametrize(("reported", "library"), [("8c73", "v73"), ("69", "v69")])
def test_paths_that_take_the_device_down_are_switched_off(reported: str, library: str) -> None:
    chip = {"STAND_IN_VERSION": reported, "STAND_IN_FAULT": "no-qfloat,no-dma"}
    report = doctor(LD_LIBRARY_PATH=PHONE["LD_LIBRARY_PATH"], **chip)
    assert f"libhexloom_{library}_skel.so" in report.stdout
    for path in ("qfloat", "DMA"):
        assert re.search(f"{path} fails the self-test.* our process", report.stdout)
    assert "HMX is switched off too: it needs qfloat" in report.stdout
    assert f"Hexagon {library} (4 workers, 8192 KiB of VTCM)\n  self-test: passed" in report.stdout
    assert "Hexloom will use the target hexagon." in report.stdout


@pytest.mark.parametrize(
    "settings",
    [{}, {"STAND_IN_FAULT": "old-system"}, {"HEXLOOM_DEVICES": "HTP0:1,HTP0:2"}],
    ids=["usual", "old-system", "sessions"],
)
def test_ops_are_right_though_vtcm_is_lost_between_batches(settings: dict[str, str]) -> None:
    phone = Programs("HTP0", PHONE | settings | {"HEXLOOM_OPBATCH": "1", "HEXLOOM_NHMX": "0"})
    device = "HTP0:2" if "HEXLOOM_DEVICES" in settings else "HTP0"
    cases = [
        "-o",
        "MUL_MAT,RMS_NORM_MUL_ADD",
        "-p",
        r"q4_0,type_b=f32,m=16,n=[1-3],k=256,bs=.1,1|ne=.64,",
    ]
    phone = replace(phone, device=device)
    counts = expect_to_pass(phone, accepted(phone, *cases), *cases)
    assert counts.by_op().keys() == {"MUL_MAT", "RMS_NORM_MUL_ADD"}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"STAND_IN_FAULT": "no-device"}, "needs access to /dev/fastrpc-cdsp"),
        ({"STAND_IN_FAULT": "signed-only"}, "does not let unsigned code"),
        ({"STAND_IN_FAULT": "qurt_futex_wait"}, "firmware lacks"),
        ({"STAND_IN_FAULT": "no-vtcm"}, "VTCM cannot be had"),
        ({"STAND_IN_FAULT": "stale-cache"}, " in place of "),
        ({"STAND_IN_FAULT": "hang", "HEXLOOM_TIMEOUT": "1"}, "silent for 1 seconds"),
        ({"STAND_IN_VERSION": "66"}, "needs v68 or later"),
    ],
)
def test_a_faulty_npu_gets_a_sentence_and_is_not_used(settings: dict[str, str], words: str) -> None:
    report = doctor(**PHONE, **settings)
    assert words in report.stdout
    assert "0x" not in report.stdout
    assert report.returncode == 1


def test_a_missing_or_damaged_library_is_named(tmp_path: Path) -> None:
    shutil.copy(BUILD / "hexloom", tmp_path)
    shutil.copy(PLUGIN, tmp_path)
    by_default = {"LD_LIBRARY_PATH": PHONE["LD_LIBRARY_PATH"]}
    assert f"{SCALAR} is not in" in doctor(tmp_path, **by_default).stdout
    (tmp_path / SCALAR).write_bytes(b"not a library")
    report = doctor(tmp_path, **by_default)
    assert f"{SCALAR}: the NPU's loader refuses the file" in report.stdout
    assert re.search("Verdict: NO NPU.* Hexloom will use the target cpu", report.stdout)


def test_arch_overrides_the_chip_and_dma64_says_that_it_cannot_apply() -> None:
    options = {"HEXLOOM_ARCH": "V68", "HEXLOOM_DMA64": "1", "HEXLOOM_POWER_MODE": "Balanced"}
    report = doctor(**PHONE, **options, STAND_IN_VERSION="73")
    assert "NPU: Hexagon v68" in report.stdout
    assert report.stdout.count("HEXLOOM_DMA64 cannot apply") == 1
    assert report.returncode == 0
