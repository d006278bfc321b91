"""The NPU table of docs/performance.md, and the counts that the tests hold."""

import json
import re

from bench.markdown import markdown_row
from bench.npu.count import Chip, Counts, in_parallel
from bench.npu.fit import TYPES
from bench.npu.planner import plan_of
from bench.npu.workloads import Model, Op
from bench.stock import ROOT

PAGE = ROOT / "docs" / "performance.md"
HELD = ROOT / "tests" / "golden" / "counts.json"
HELD_OPS = [
    *("matmul Q4_0 1024 2048 1", "gated Q4_K 1024 1024 1", "residual Q8_0 1024 2048 1"),
    *("matmul Q6_K 2048 1024 1", "matmul Q4_0 1024 2048 128", "experts Q4_K 512 1024 1 8 4"),
    *("attention F16 32 8 64 1024 1", "attention F16 8 2 64 256 256"),
    *("attention Q8_0 32 8 64 1024 1", "experts Q4_0 512 512 256 8 4"),
    *("gated Q4_K 1024 1024 256", "chained Q4_0 1024 512 256", "queries Q4_0 1024 512 256"),
]
_MACHINES = ("v73", "v79", "v81")
_ROWS = [
    *(Model("llama-1b", "Q4_0", *work) for work in ((1,), (1, 4096), (4,), (8,), (512,))),
    *(
        Model(name, kind, tokens)
        for name, kind in (
            *(("llama-1b", "Q4_K_M"), ("qwen3-4b", "Q4_0"), ("qwen3-4b", "Q4_K_M")),
            *(("qwen3-8b", "Q4_0"), ("qwen3-8b", "Q4_K_M"), ("moe-1b", "Q4_K_M")),
        )
        for tokens in (1, 512)
    ),
]
# docs/performance.md names the sources.
_PUBLISHED = {
    Model("llama-1b", "Q4_0", 1): "vendor 43.8 / 60.2 / 75.5; in-tree 51.5 on v79",
    Model("llama-1b", "Q4_0", 512): "vendor 2,112 / 3,216 / 4,604",
    Model("qwen3-4b", "Q4_0", 1): "vendor 21.8 / 24.9 / 28.8; in-tree 12.5 / 18.1",
    Model("qwen3-4b", "Q4_0", 512): "vendor 1,310 / 1,951 / 2,639; in-tree 345 / 535",
    Model("qwen3-8b", "Q4_0", 1): "vendor 12.9 / 13.7 / 16.1",
    Model("qwen3-8b", "Q4_0", 512): "vendor 823 / 1,120 / 1,373",
}
_HEADINGS = [
    *("Model", "Work", "Counted: packets a tile", "Counted: scalar loads from VTCM"),
    *("Modelled: t/s", "Modelled: of the DMA roof", "Modelled: HMX busy"),
    *("Planner against model", "Published: t/s"),
]


def held_counts(counts: Counts) -> dict[str, int]:
    names = ["descriptors", "dma_bytes", "bypassing_bytes", "half_products", "drains", "barriers"]
    return {
        "packets": round(counts.packets),
        "vtcm_scalar_loads": round(counts.vtcm_scalar_loads),
        **{name: round(counts[name]) for name in names},
        "modelled_nanoseconds": round((counts.seconds - counts.overhead_seconds) * 1e9),
    }


def hold() -> None:
    held = {text: held_counts(Op.parse(text).count(Chip())) for text in HELD_OPS}
    HELD.write_text(json.dumps(held, indent=1) + "\n")


def _row(model: Model) -> str:
    counts = [model.count(Chip(machine)) for machine in _MACHINES]
    plans = [plan_of(model, machine) for machine in _MACHINES]
    estimates = [plan["modelled"]["seconds"] for plan in plans]
    work = f"pp{model.tokens}" if model.tokens > 1 else f"tg at {model.depth:,}"
    roofs = [each.roof_seconds(model.streamed_bytes()) / each.seconds for each in counts]
    busy = [each["matrix_ticks"] / each["ticks"] for each in counts]
    last = counts[_MACHINES.index("v79")]
    row = markdown_row(
        [
            f"{model.name} {model.kind}",
            work,
            f"{last.packets / model.tiles():.1f}",
            f"{last.vtcm_scalar_loads / last.packets:.2%}",
            " / ".join(
                f"{model.tokens / each.seconds:,.{int(model.tokens < 512)}f}" for each in counts
            ),
            " / ".join(f"{roof:.0%}" for roof in roofs) if model.tokens == 1 else "",
            " / ".join(f"{share:.0%}" for share in busy) if model.tokens > 1 else "",
            " / ".join(f"{a.seconds / b - 1:+.0%}" for a, b in zip(counts, estimates, strict=True)),
            _PUBLISHED.get(model, ""),
        ]
    )
    print(row, flush=True)
    return row


def rewrite_page() -> None:
    rows = in_parallel(_row, [(model,) for model in _ROWS])
    table = "\n".join([markdown_row(_HEADINGS), markdown_row(["---"] * len(_HEADINGS)), *rows])
    pattern = r"^\| Model \| Work \| Counted.*\n(?:\|.*\n)*"
    PAGE.write_text(re.sub(pattern, table + "\n", PAGE.read_text(), flags=re.MULTILINE))


def of_types(chip: Chip) -> str:
    """Packets for a tile of each type, over a whole matmul of 4,096 by 2,048."""
    lines = [markdown_row(["Type", "1 token", "128 tokens"]), markdown_row(["---"] * 3)]
    for kind in TYPES[:-1]:
        ops = [Op("matmul", kind, (4096, 2048, tokens)) for tokens in (1, 128)]
        lines.append(
            markdown_row([kind, *(f"{op.count(chip).packets / op.tiles():.1f}" for op in ops)])
        )
    return "\n".join(lines)
