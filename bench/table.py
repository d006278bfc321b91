"""Results as Markdown."""

import statistics

from bench.contenders import MIB
from bench.markdown import markdown_table
from bench.results import Results, Samples


def _table(rows: list[dict[str, str]]) -> str:
    names = max((list(row) for row in rows), key=len)
    return markdown_table(names, ([row.get(name, "") for name in names] for row in rows))


def _against(row: Samples, baseline: str) -> str:
    ratio = row.ratio("hexloom", baseline)
    return f"{ratio} **behind**" if ratio.below_one else str(ratio)


def _speed_cells(row: Samples) -> dict[str, str]:
    peer = row.best_peer()
    cells = {"Model": row.model, "Work": row.work, "Stock, t/s": f"{row.median('stock'):.1f}"}
    if peer:
        cells["Peer, t/s"] = f"{row.median(peer):.1f}"
    cells["Hexloom, t/s"] = f"{row.median('hexloom'):.1f}"
    cells["Over stock"] = _against(row, "stock")
    if peer:
        cells["Over peer"] = _against(row, peer)
    if "unfused" in row.values:
        cells["Over unfused"] = str(row.ratio("hexloom", "unfused"))
    if "limit" in row.values:
        cells["Of the limit"] = f"{row.ratio('hexloom', 'limit').median:.0%}"
    cells["Control"] = str(row.ratio("control", "stock"))
    return cells


def _mean_cells(work: str, rows: list[Samples]) -> dict[str, str]:
    def mean(baselines: list[str]) -> str:
        pairs = zip(rows, baselines, strict=True)
        ratios = [row.ratio("hexloom", baseline).median for row, baseline in pairs]
        return f"{statistics.geometric_mean(ratios):.2f}"

    cells = {"Work": work, "Rows": str(len(rows))}
    cells["Geometric mean over stock"] = mean(["stock"] * len(rows))
    if rows[0].best_peer():
        cells["Over the faster of stock and peer"] = mean([row.fastest_rival() for row in rows])
    return cells


def _load_cells(row: Samples) -> dict[str, str]:
    return {
        "Model": row.model,
        "Stock's first token, s": f"{row.median('stock'):.2f}",
        "Hexloom's, s": f"{row.median('hexloom'):.2f}",
        "Time over stock's": str(row.ratio("hexloom", "stock")),
        "Control": str(row.ratio("control", "stock")),
        "Memory, MiB": f"{row.memory_bytes / MIB:.0f}",
        "Over model and buffers": f"{row.memory_bytes / row.memory_budget_bytes:.2f}",
    }


def _limits(results: Results) -> str:
    read, macs = (
        statistics.median(limits[name] for limits in results.limits) / 1e9
        for name in ("bytes_per_second", "macs_per_second")
    )
    return f"Limits: {read:.1f} GB and {macs:.0f} G int8 multiply-adds a second."


def markdown(results: Results) -> str:
    settings = "".join(f"{name}={value} " for name, value in results.settings.items())
    parts = [
        f"`{settings}{results.command}` on {results.processor}, {results.threads} threads, "
        f"{results.rounds} rounds. Ratios are medians over paired rounds, with a 95% interval "
        "from six rounds up. The control is stock over itself."
    ]
    if results.speeds:
        by_work: dict[str, list[Samples]] = {}
        for row in results.speeds:
            by_work.setdefault(row.work, []).append(row)
        parts.append(_table([_speed_cells(row) for row in results.speeds]))
        parts.append(_table([_mean_cells(work, rows) for work, rows in by_work.items()]))
    if results.limits:
        parts.append(_limits(results))
    if results.loads:
        parts.append(_table([_load_cells(row) for row in results.loads]))
    return "\n\n".join(parts) + "\n"
