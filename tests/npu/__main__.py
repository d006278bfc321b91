"""Runs the machine code of the device libraries on the executor, with real values."""

import argparse
import itertools
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench.npu.count import in_parallel
from bench.stock import BUILD
from tests.e2e.divergence import ALLOWED_RATIO
from tests.npu.accuracy import GENERATED, MODELS, PROMPT, Gate
from tests.npu.coverage import Coverage, executed, kernels_of
from tests.npu.mutants import Mutant, mutants
from tests.npu.suite import LIBRARIES, Subject, checks

LEAST_COVERAGE = 0.95
LEAST_NOTICED = 0.9
REPORTS = BUILD / "npu-coverage"


@dataclass(frozen=True)
class Outcome:
    check: str
    failure: str | None
    seconds: float
    addresses: set[int]


def run_check(subject: Subject, check: str) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        failure = subject.failure(check, STAND_IN_COVERAGE=folder)
        seconds = time.monotonic() - start
        if failure is not None:
            print(f"{subject.library} fails {check}:\n{failure[-3000:]}", flush=True)
        return Outcome(check, failure, seconds, executed(Path(folder) / subject.file.name))


def run_checks(subject: Subject) -> tuple[list[Outcome], Coverage]:
    outcomes = in_parallel(run_check, [(subject, check) for check in checks()])
    coverage = Coverage(kernels_of(subject.file), set().union(*(o.addresses for o in outcomes)))
    REPORTS.mkdir(exist_ok=True)
    report = REPORTS / f"{subject.library}.txt"
    report.write_text(coverage.report())
    failed = sum(outcome.failure is not None for outcome in outcomes)
    print(
        f"{subject.library}: {len(outcomes) - failed} checks pass and {failed} fail. They run "
        f"{coverage.share():.1%} of the kernels' packets; the other blocks are in {report}",
        flush=True,
    )
    return outcomes, coverage


def check_kernels(subjects: list[Subject]) -> bool:
    results = [run_checks(subject) for subject in subjects]
    return all(
        coverage.share() >= LEAST_COVERAGE and all(each.failure is None for each in outcomes)
        for outcomes, coverage in results
    )


def check_models(subjects: list[Subject]) -> bool:
    print(
        f"Mean KL divergence over a prompt of {PROMPT} tokens and {GENERATED} generated ones, "
        f"which may be {ALLOWED_RATIO} times the cpu target's:"
    )
    passed = True
    for make in MODELS.values():
        with tempfile.TemporaryDirectory() as folder:
            gate = Gate(make(Path(folder)), Path(folder))
            verdicts = in_parallel(gate.judge, [(subject,) for subject in subjects])
            for subject, verdict in zip(subjects, verdicts, strict=True):
                word = "passes" if verdict.passes else "FAILS"
                print(f"{gate.model.stem} on {subject.library} {word}: {verdict}", flush=True)
                passed &= verdict.passes
    return passed


def is_noticed(mutant: Mutant, outcomes: list[Outcome]) -> bool:
    """Only the checks that reach its packet can fail. The quickest go first."""
    reaching = [each for each in outcomes if mutant.address in each.addresses]
    for outcome in sorted(reaching, key=lambda each: each.seconds):
        if mutant.subject.failure(outcome.check, 20 + 10 * outcome.seconds) is not None:
            return True
    print(f"  unnoticed: {mutant.description}", flush=True)
    return False


def check_mutants(subjects: list[Subject], count: int, seed: int) -> bool:
    passed = True
    for subject in subjects:
        outcomes, coverage = run_checks(subject)
        if any(outcome.failure is not None for outcome in outcomes):
            return False
        with tempfile.TemporaryDirectory() as folder:
            drawn = mutants(subject, coverage.functions, coverage.addresses, seed, Path(folder))
            jobs = [(mutant, outcomes) for mutant in itertools.islice(drawn, count)]
            noticed = sum(in_parallel(is_noticed, jobs))
        print(f"{subject.library}: {noticed} of {count} changed instructions make a check fail")
        passed &= noticed >= LEAST_NOTICED * count
    return passed


def main() -> bool:
    parser = argparse.ArgumentParser("scripts/check-npu", description=__doc__)
    parser.add_argument(
        "what",
        type=str.lower,
        choices=["kernels", "models", "mutants"],
        help="kernels: the self-test and every test of a kernel, with their coverage; "
        "models: the accuracy of real models; "
        "mutants: whether `kernels` notices a wrong instruction",
    )
    parser.add_argument(
        "--library",
        type=str.lower,
        choices=LIBRARIES,
        nargs="+",
        help="default: all for kernels, v73 and v79 for models, and v73 for mutants",
    )
    parser.add_argument("--folder", type=Path, default=BUILD, help="that has the libraries")
    parser.add_argument("--count", type=int, default=50, help="of mutants; default: 50")
    parser.add_argument("--seed", type=int, default=1, help="for the mutants")
    options = parser.parse_args()
    defaults = {"kernels": LIBRARIES, "models": ("v73", "v79"), "mutants": ("v73",)}
    names = options.library or defaults[options.what]
    subjects = [Subject(name, options.folder.absolute()) for name in names]
    for subject in subjects:
        if not subject.file.is_file():
            parser.error(f"there is no {subject.file}")
    if options.what == "mutants":
        return check_mutants(subjects, options.count, options.seed)
    return check_kernels(subjects) if options.what == "kernels" else check_models(subjects)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
