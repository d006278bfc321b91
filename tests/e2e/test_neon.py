"""The plug-in cross-builds for Arm, and its NEON kernels give ggml's results under an emulator."""

import os
import subprocess

import pytest

from bench.stock import BUILD, ROOT
from tests.e2e.programs import HANG_SECONDS

pytestmark = pytest.mark.long

ARM_BUILD = BUILD / "aarch64"


def run(*command: str, **settings: str) -> str:
    result = subprocess.run(
        command,
        cwd=ROOT,
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=HANG_SECONDS,
        check=False,
    )
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout


@pytest.fixture(scope="module", autouse=True)
def _cross_build() -> None:
    run("cmake", "--preset", "aarch64")
    run("cmake", "--build", "--preset", "aarch64")


def test_the_plugin_is_an_arm_library_that_ggml_can_load() -> None:
    listing = run("llvm-readelf-19", "-h", "--dyn-syms", str(ARM_BUILD / "libggml-hexloom.so"))
    assert "AArch64" in listing
    assert " ggml_backend_init" in listing


def test_both_sets_of_kernels_agree_with_ggml() -> None:
    report = run(
        str(BUILD / "hexloom-tests"),
        "--gtest_filter=Neon.*",
        HEXLOOM_TEST_REPLAY=str(ARM_BUILD / "hexloom-replay"),
    )
    assert "[  PASSED  ] 6 tests" in report
