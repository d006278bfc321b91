"""The v73 and v79 libraries, as we ship them, give right answers. scripts/check-npu runs more."""

import subprocess
from pathlib import Path

import pytest

from bench.npu.count import in_parallel
from tests.e2e.phone import EXECUTOR
from tests.npu.accuracy import MODELS, Gate
from tests.npu.suite import EVERY_KERNEL, LIBRARIES, SELF_TEST, Subject, version_of

GATED = (Subject("v73"), Subject("v79"))


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_self_test_passes_with_no_path_switched_off(library: str) -> None:
    assert Subject(library).failure(SELF_TEST) is None


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_executor_knows_every_instruction(library: str) -> None:
    command = [str(EXECUTOR), "read", str(version_of(library)), str(Subject(library).file)]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.count("\n") > 50_000


@pytest.mark.parametrize("library", [pytest.param("v73", marks=pytest.mark.long), "v79"])
def test_every_kernel_type_and_fusion_gives_right_answers(library: str) -> None:
    """The C++ tests of the kernels, whose shapes and values are seeded."""
    failure = Subject(library).failure(EVERY_KERNEL)
    assert failure is None, failure[-20000:]


@pytest.mark.parametrize("model", MODELS)
def test_a_real_model_is_as_accurate_as_on_the_cpu_target(model: str, tmp_path: Path) -> None:
    gate = Gate(MODELS[model](tmp_path), tmp_path)
    verdicts = in_parallel(gate.judge, [(subject,) for subject in GATED])
    for subject, verdict in zip(GATED, verdicts, strict=True):
        assert verdict.passes, f"{subject.library}: {verdict}"
