"""Medians of paired ratios, with an interval that assumes nothing about the noise."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    median: float
    interval: tuple[float, float] | None  # 95%; five samples or fewer cannot give one

    @property
    def below_one(self) -> bool:
        return self.interval is not None and self.interval[1] < 1

    def __str__(self) -> str:
        if self.interval is None:
            return f"{self.median:.2f}"
        return f"{self.median:.2f} ({self.interval[0]:.2f} to {self.interval[1]:.2f})"


def estimate(samples: Sequence[float]) -> Estimate:
    """The median, between the closest order statistics that hold it 95 times in 100."""
    ordered = sorted(samples)
    count = len(ordered)
    interval = None
    tail = 0
    for rank in range(count // 2):
        tail += math.comb(count, rank)
        if 2 * tail / 2**count > 0.05:
            break
        interval = (ordered[rank], ordered[-1 - rank])
    return Estimate(statistics.median(ordered), interval)


def paired_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Estimate:
    return estimate([a / b for a, b in zip(numerators, denominators, strict=True)])
