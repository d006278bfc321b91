"""The plug-in cross-builds for Arm, and its NEON kernels give ggml's results under an emulator."""

import subprocess

from bench.stock import BUILD
from tests.e2e.programs import Programs

ARM_BUILD = BUILD / "aarch64"


def test_the_plugin_is_an_arm_library_that_ggml_can_load() -> None:
    command = ["llvm-readelf-19", "-h", "--dyn-syms", str(ARM_BUILD / "libggml-hexloom.so")]
    listing = subprocess.check_output(command, text=True)
    assert "AArch64" in listing
    assert " ggml_backend_init" in listing


def test_both_sets_of_kernels_agree_with_ggml() -> None:
    programs = Programs("CPU", {"HEXLOOM_TEST_REPLAY": str(ARM_BUILD / "hexloom-replay")})
    report = programs.run(BUILD / "hexloom-tests", "--gtest_filter=Neon.*").stdout
    assert "[  PASSED  ] 8 tests" in report
