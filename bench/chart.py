"""Results as an SVG bar chart of speed over stock's."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.results import Results, Samples
from bench.rows import WORK

BAR_HEIGHT = 0.38


def _title(work_name: str) -> str:
    work = WORK[work_name]
    if work.prompt:
        return f"{work.prompt:,}-token prompt"
    return f"Generation after {work.depth:,} tokens" if work.depth else "Generation"


def _draw_panel(axes: Axes, rows: list[Samples]) -> None:
    for place, row in enumerate(rows):
        bars = [("hexloom", "Hexloom", "#1f6fb5")]
        if peer := row.best_peer():
            bars.append((peer, "Peer", "#b4b9bf"))
        for index, (name, label, colour) in enumerate(bars):
            ratio = row.ratio(name, "stock")
            low, high = ratio.interval or (ratio.median, ratio.median)
            y = place + (index - (len(bars) - 1) / 2) * BAR_HEIGHT
            axes.barh(y, ratio.median, BAR_HEIGHT, color=colour, label=None if place else label)
            axes.hlines(y, low, high, color="black", linewidth=1)
            axes.text(high, y, f" {ratio.median:.2f}", va="center", fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8, linestyle=":")
    axes.set_yticks(range(len(rows)), [row.model for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.margins(x=0.1)
    axes.set_title(_title(rows[0].work), loc="left", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)


def draw(results: Results, path: Path) -> None:
    groups = [rows for work in WORK if (rows := [r for r in results.speeds if r.work == work])]
    height = 1 + 0.5 * len(groups) + 0.35 * len(results.speeds)
    figure = Figure(figsize=(8, height), layout="constrained")
    panels = figure.subplots(
        len(groups), sharex=True, squeeze=False, height_ratios=[len(rows) for rows in groups]
    )[:, 0]
    for axes, rows in zip(panels, groups, strict=True):
        _draw_panel(axes, rows)
    panels[-1].set_xlabel(f"Speed over stock llama.cpp's on {results.processor}")
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper right", ncols=2, frameon=False)
    # The same results give the same file.
    with mpl.rc_context({"svg.hashsalt": "hexloom", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
