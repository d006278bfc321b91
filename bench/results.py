"""The samples of a run, one for each round, and the comparisons that follow from them."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bench.stats import Estimate, paired_ratio


@dataclass
class Samples:
    """By contender: tokens a second, or for loading, seconds."""

    model: str
    work: str
    values: dict[str, list[float]] = field(default_factory=dict)
    memory_bytes: int = 0
    memory_budget_bytes: int = 0

    def add(self, contender: str, value: float) -> None:
        self.values.setdefault(contender, []).append(value)

    def median(self, contender: str) -> float:
        return statistics.median(self.values[contender])

    def ratio(self, contender: str, baseline: str) -> Estimate:
        return paired_ratio(self.values[contender], self.values[baseline])

    def best_peer(self) -> str | None:
        peers = [name for name in self.values if name.startswith("peer")]
        return max(peers, key=self.median, default=None)

    def fastest_rival(self) -> str:
        return max(["stock", self.best_peer() or "stock"], key=self.median)


@dataclass
class Results:
    command: str
    processor: str
    threads: int
    rounds: int
    settings: dict[str, str]
    limits: list[dict[str, float]] = field(default_factory=list)
    speeds: list[Samples] = field(default_factory=list)
    loads: list[Samples] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @staticmethod
    def load(path: Path) -> "Results":
        fields = json.loads(path.read_text())
        for name in ("speeds", "loads"):
            fields[name] = [Samples(**samples) for samples in fields[name]]
        return Results(**fields)
