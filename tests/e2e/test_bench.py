"""The benchmark's arithmetic and its report. Nothing here is timed."""

from pathlib import Path

import pytest

from bench import chart, table
from bench.results import Results, Samples
from bench.stats import estimate, paired_ratio


@pytest.mark.parametrize(
    ("count", "interval"), [(1, None), (5, None), (6, (1, 6)), (9, (2, 8)), (20, (6, 15))]
)
def test_the_interval_is_the_sign_tests(count: int, interval: tuple[int, int] | None) -> None:
    result = estimate(range(count, 0, -1))
    assert result.median == (count + 1) / 2
    assert result.interval == interval


def test_pairing_cancels_drift() -> None:
    drift = [10, 40, 20, 80, 30, 50]
    assert paired_ratio([2 * speed for speed in drift], drift).interval == (2, 2)


def test_a_row_is_behind_only_if_its_whole_interval_is() -> None:
    assert estimate([0.9] * 8 + [1.1]).below_one
    assert not estimate([0.9] * 7 + [1.1] * 2).below_one


def test_the_report_compares_with_the_peers_better_setting(tmp_path: Path) -> None:
    speeds = {"stock": 10, "control": 10, "hexloom": 20, "peer a": 15, "peer b": 25, "limit": 50}
    row = Samples("model", "tg", {name: [speed] * 9 for name, speed in speeds.items()})
    limits = [{"bytes_per_second": 1e10, "macs_per_second": 1e11}]
    Results("scripts/bench", "a processor", 2, 9, {}, limits, [row]).save(tmp_path / "saved.json")
    results = Results.load(tmp_path / "saved.json")

    text = table.markdown(results)
    assert "| 2.00 (2.00 to 2.00) | 0.80 (0.80 to 0.80) **behind** | 40% |" in text
    assert "| tg | 1 | 2.00 | 0.80 |" in text
    chart.draw(results, tmp_path / "chart.svg")
    assert " 2.50<" in (tmp_path / "chart.svg").read_text()
