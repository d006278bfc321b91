"""Fits what one unit of each of the planner's terms executes to counts of single ops.

The shapes here are on purpose none of a published model's, on which the estimate is then checked.
"""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.npu.count import Chip, Counts, in_parallel
from bench.npu.planner import plan_of
from bench.npu.workloads import Op
from bench.stock import BUILD, ROOT

_FOLDER = ROOT / "src" / "host" / "estimate"
TYPES = [
    *("Q4_0", "Q4_K", "Q8_0", "Q6_K", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL", "MXFP4", "Q1_0", "Q2_0"),
    *("Q2_K", "Q3_K", "Q5_K", "IQ4_XS", "IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS"),
    *("IQ3_S", "TQ1_0", "TQ2_0", "NVFP4", "F16", "BF16", "F32"),
]
_QUANTISED = TYPES[:-3]
_GEMM = [
    *("matmul Q4_0 384 1536 192", "matmul Q4_0 1536 512 96", "matmul Q4_0 384 4608 64"),
    *("matmul Q4_0 768 768 448", "matmul Q4_0 192 256 64", "matmul Q4_0 1536 1536 320"),
    *("matmul Q4_0 384 6144 384", "matmul Q4_0 3072 256 64", "normed Q4_0 384 1536 192"),
    *("gated Q4_0 768 768 320", "residual Q4_0 1536 512 192", "experts Q4_0 384 768 160 6 4"),
    *(f"matmul {kind} 1536 1536 64" for kind in ("Q4_0", "Q4_K", "Q8_0", "Q6_K")),
    *("experts Q4_0 1536 256 320 12 6", "experts Q4_0 256 1536 384 24 6"),
    "experts Q4_0 768 768 448 12 3",
]
_PROMPT_ATTENTION = [
    *("F16 12 3 64 384 384", "F16 6 3 128 256 256", "F16 12 3 64 1024 64", "F16 3 3 96 256 192"),
    *("F16 24 6 64 64 64", "Q8_0 12 3 64 256 128", "F16 6 3 128 768 96", "F16 6 3 128 768 768"),
    *("F16 12 3 64 640 640", "Q8_0 6 3 128 768 96", "F16 12 3 64 768 8"),
]
_LONG_ATTENTION = [
    *("F16 24 6 64 1536 384", "F16 6 3 128 2560 160", "F16 6 1 128 7168 192"),
    *("F16 24 6 64 640 640", "F16 18 18 64 384 384"),
    *("F16 6 3 128 3072 24", "Q8_0 12 3 128 2560 160", "Q8_0 6 3 64 3072 48"),
]
_SHORT_ATTENTION = [
    *("F16 12 3 64 384 24", "F16 6 3 128 256 48", "F16 3 3 96 64 64", "F16 24 3 64 768 4"),
    *("Q8_0 12 3 64 256 16", "F16 6 3 128 32 32", "F16 6 6 64 160 160"),
]
_TOKEN_ATTENTION = [
    *("F16 24 6 64 1536 1", "F16 12 6 128 768 1", "F16 6 6 64 768 1", "F16 24 3 96 256 1"),
    *("F16 24 6 64 256 1", "F16 12 6 128 256 2", "Q8_0 24 6 64 768 1", "F16 6 6 128 32 1"),
    *("Q8_0 12 6 128 1536 1", "F16 6 3 64 96 12"),
]
_ONE_TOKEN = [
    *(f"matmul Q4_0 {shape} 1" for shape in ("6144 512", "384 6144", "192 256")),
    *(f"{name} Q4_0 1536 768 1" for name in ("normed", "gated", "residual")),
    *("experts Q4_0 384 768 1 12 4", "matmul Q4_K 192 6144 1", "matmul Q4_K 64 256 1"),
]
_FLOATS = [
    *(
        f"matmul {kind} {shape}"
        for kind in TYPES[-3:]
        for shape in ("768 1536 1", "384 768 3", "96 256 12")
    ),
    *("matmul F32 192 6144 1", "matmul F32 64 256 1", "matmul F32 32 768 160"),
    "matmul F16 768 128 2",
]
_ROPES = [
    *("normed-rope F32 96 12 48", "normed-rope F32 64 24 96", "normed-rope F32 160 6 192"),
    *("rope F32 96 12 48", "rope F32 64 3 192", "rope F32 128 24 24"),
    *("hadamard F32 64 12 48", "hadamard F32 256 3 96"),
]
# By the kernel that is made to take them. The costs of a kernel that has none are assumed.
SAMPLES = {
    "matmul-hmx": [
        *_GEMM,
        *(f"matmul {kind} 1536 1536 64" for kind in TYPES[4:-1]),
        *("matmul Q4_0 768 768 24", "matmul Q4_0 3072 256 6", "matmul F16 384 768 20"),
        *("matmul Q4_0 768 1536 5", "experts Q4_0 384 768 12 12 4"),
    ],
    "matmul-hmx-exact": [text.replace("matmul", "exact") for text in _GEMM[:8]],
    "matmul-hmx-int8": _GEMM,
    "matmul-hmx-int16": [*_GEMM, *(f"matmul {kind} 768 768 64" for kind in TYPES[4:15])],
    "matmul-hmx-wide": [
        *(f"matmul {kind} 1152 1536 96" for kind in (*TYPES[:8], *TYPES[11:15])),
        *("matmul Q4_0 2304 768 448", "matmul Q4_0 384 3584 448", "matmul Q4_K 1152 1536 320"),
        *("normed Q4_0 1152 1792 448", "normed Q4_0 768 768 160", "gated Q4_0 1728 1792 448"),
        *("gated Q4_K 1152 768 192", "residual Q4_0 1536 768 160", "residual Q6_K 1536 1536 480"),
        *("residual Q4_0 768 11264 448", "matmul Q4_0 192 512 64"),
        *("matmul Q4_0 1152 5632 64", "matmul Q4_0 4608 512 64", "residual Q4_0 1152 512 128"),
        *("matmul Q4_K 768 3584 128", "matmul Q6_K 768 3584 128", "gated Q4_0 2304 512 256"),
        *("chained Q4_0 3584 768 448", "chained Q4_0 1152 512 128", "chained Q4_0 5632 512 192"),
        *("gated Q4_0 3456 3584 64", "matmul Q4_0 5760 1792 64", "gated Q4_K 3456 1792 96"),
    ],
    "matmul-hmx-f32": [
        *("matmul F32 96 1536 448", "matmul F32 384 768 24", "matmul F32 32 768 160"),
        *("matmul F32 768 128 96", "matmul F32 192 3072 64", "matmul F32 768 768 8"),
        *("normed F32 96 768 192", "residual F32 384 256 96"),
    ],
    "matmul-gemv": [
        *_ONE_TOKEN,
        *(f"matmul {kind} 1536 3072 1" for kind in _QUANTISED[:-1]),
        *(f"matmul {kind} 768 1536 5" for kind in _QUANTISED[:-1]),
        *(f"matmul {kind} {shape}" for kind in TYPES[-3:] for shape in ("768 1536 1", "384 768 3")),
        *("matmul Q4_0 24576 256 1", "matmul Q4_0 768 768 24"),
        *("experts Q4_0 384 768 6 12 4", "experts Q4_0 768 256 12 24 6"),
    ],
    "matmul-gemv-hmx": [
        *(f"matmul {kind} 1536 3072 {tokens}" for kind in _QUANTISED[:-1] for tokens in (3, 7)),
        *(f"matmul Q4_0 {shape}" for shape in ("6144 512 2", "384 6144 6", "192 256 4")),
        *(f"{name} Q4_0 1536 768 5" for name in ("normed", "gated", "residual")),
        *("matmul Q4_K 192 6144 6", "matmul Q4_0 12288 256 7", "matmul Q4_0 6144 3072 3"),
    ],
    "matmul-gemv-halves": [
        *(f"matmul {kind} 1536 3072 {tokens}" for kind in TYPES[-3:-1] for tokens in (1, 5, 13)),
        *(f"matmul F16 {shape}" for shape in ("6144 512 2", "384 6144 6", "192 256 4")),
        *(f"{name} F16 1536 768 5" for name in ("normed", "gated", "residual")),
    ],
    "matmul": [
        *_ONE_TOKEN,
        *(f"matmul {kind} {shape}" for kind in _QUANTISED for shape in ("768 1536 1", "384 768 4")),
        *(f"matmul {kind} 192 768 24" for kind in _QUANTISED),
        *("matmul Q4_0 768 768 48", "experts Q4_0 192 1536 24 6 2", "gated Q4_0 384 768 48"),
    ],
    "matmul-float-dots": _FLOATS,
    "matmul-float-panels": _FLOATS,
    "matmul-float-strips": _FLOATS,
    "decode": [f"attention {shape}" for shape in _TOKEN_ATTENTION],
    "decode-hmx": [f"attention {shape}" for shape in _TOKEN_ATTENTION],
    "prefill": [f"attention {shape}" for shape in _SHORT_ATTENTION],
    "prefill-hmx-panels": [f"attention {shape}" for shape in _SHORT_ATTENTION],
    "prefill-hmx": [f"attention {shape}" for shape in _PROMPT_ATTENTION],
    "prefill-hmx-int8": [f"attention {shape}" for shape in _PROMPT_ATTENTION],
    "prefill-hmx-shared": [
        *(f"attention {shape}" for shape in (*_PROMPT_ATTENTION[:-1], *_LONG_ATTENTION)),
        *(f"rotated-attention Q8_0 {shape}" for shape in ("6 3 128 384 384", "12 3 64 1536 160")),
    ],
    "rows": [
        *(f"{name} F32 1536 1 96" for name in ("copy", "add", "silu", "norm", "softmax")),
        *(f"{name} F32 96 12 48" for name in ("copy", "add", "norm")),
        *("copy F16 768 1 96", "copy Q8_0 768 1 96", "copy F32 768 1 1", "rope F32 96 24 1"),
        *_ROPES[2:4],
        _ROPES[-1],
    ],
    "rows-heads": [
        *("hadamard Q8_0 128 6 96", "hadamard Q8_0 64 12 192"),
        *(*_ROPES, "rope F32 128 24 192", "normed-rope F32 96 36 160"),
        *("queries Q4_0 3072 512 320", "queries Q4_0 768 512 448", "queries Q4_0 1536 768 96"),
        *("queries Q4_0 3584 512 448", "queries Q4_0 3072 512 128", "rope F32 128 28 448"),
    ],
    "reduce": ["sum F32 1536 1 96", "sum F32 96 1 1", "sum F32 96 12 48"],
    "sort": ["sort F32 96 12 48", "sort F32 96 1 1"],
}
_FROM_V73 = ("decode-hmx", "matmul-hmx-wide", "prefill-hmx-shared")
_SETTINGS = {"matmul-hmx-int8": {"HEXLOOM_MM_SELECT": "4"}}
# Before v73 the kernels convert numbers in software, and so have rates of their own. Each file has
# the machine on which a kernel is counted, by the unit that the kernel needs.
_MACHINES = {
    "rates.inc": {"vectors": "v79", "HVX": "v79", "HMX": "v79", "HMX int8": "v79"},
    "early_rates.inc": {"vectors": "v69", "HVX": "v69", "HMX": "v69", "HMX int8": "v68"},
}
# A rate that is twice what its kernel assumes weighs as much as this error in one sample. That
# decides only what the samples leave open.
_PULL = 0.02
_DIRECT_BYTES = 3  # in `executed`


def executed(counts: Counts) -> list[float]:
    """As Executed in src/host/kernels/terms.h."""
    direct = counts["bypassing_bytes"] + counts["outward_bytes"]
    cached = counts["dma_bytes"] - direct + counts["prefetched_bytes"]
    on_hmx = ("half_products", "byte_products", "drains", "wide_products")
    matrix = [counts[name] for name in on_hmx]
    return [
        counts.packets,
        counts.vtcm_scalar_loads,
        counts["missed_bytes"],
        direct,
        cached,
        *matrix,
    ]


def nonnegative_fit(terms: NDArray[np.float64], totals: NDArray[np.float64]) -> NDArray[np.float64]:
    """Least squares with no rate below zero, by the active-set method of Lawson and Hanson."""
    norms = np.linalg.norm(terms, axis=0)
    scaled = terms / norms
    rates = np.zeros(len(norms))
    free = np.zeros(len(norms), bool)
    for _ in range(3 * len(norms)):
        slopes = np.where(free, 0, scaled.T @ (totals - scaled @ rates))
        if slopes.max() <= 1e-7 * np.linalg.norm(totals):
            break
        free[slopes.argmax()] = True
        while True:
            wanted = np.zeros(len(norms))
            wanted[free] = np.linalg.lstsq(scaled[:, free], totals, rcond=None)[0]
            if not (wanted < 0).any():
                break
            steps = rates[wanted < 0] / (rates - wanted)[wanted < 0]
            rates += steps.min() * (wanted - rates)
            free &= rates > 1e-12
        rates = wanted
    return np.asarray(rates / norms)


def _settings(kernel: str) -> dict[str, str]:
    return {"HEXLOOM_KERNELS": kernel, **_SETTINGS.get(kernel, {})}


def _count(kernel: str, op: Op, machine: str) -> list[float]:
    return executed(op.count(Chip(machine, settings=tuple(_settings(kernel).items()))))


def _terms(kernel: str, op: Op, machine: str) -> tuple[Counter[str], dict[str, float]]:
    """The amount of each term, and the packets that are assumed for one unit."""
    terms: Counter[str] = Counter()
    assumed: dict[str, float] = {}
    ops = plan_of(op, machine, **_settings(kernel))["ops"]
    if all(planned["kernel"] != kernel for planned in ops):
        raise ValueError(f"{kernel} does not accept the sample '{op}'")
    for planned in ops:
        assumed |= planned["modelled"]["assumed_packets"]
        for name, amount in planned["modelled"]["terms"].items():
            terms[name] += amount * planned["count"]
    return terms, assumed


def _line(term: str, rates: NDArray[np.float64]) -> str:
    kernel, of, unit = term.split("/")
    row = re.sub(r"(?:^|-)(.)", lambda first: first[1].upper(), kernel) + "Kernel"
    numbers = [f"{rate:.4g}" if abs(rate) >= 1e-4 else "0" for rate in rates]
    while len(numbers) > 1 and numbers[-1] == "0":
        numbers.pop()
    return f'{{code_of<{row}>, "{of}", "{unit}", {{{", ".join(numbers)}}}}},'


def refit() -> None:
    rows = json.loads(subprocess.check_output([BUILD / "hexloom", "kernels", "--json"]))
    for file, machines in _MACHINES.items():
        jobs = [
            (row["name"], Op.parse(text), machines[row["needs"]])
            for row in rows
            for text in SAMPLES.get(row["name"], [])
            if machines[row["needs"]] >= "v73"
            or (row["name"] not in _FROM_V73 and not text.startswith("queries"))
        ]
        _fit(jobs, [row["name"] for row in rows], _FOLDER / file)


def _fit(jobs: list[tuple[str, Op, str]], table: list[str], file: Path) -> None:
    terms, assumptions = zip(*in_parallel(_terms, jobs), strict=True)
    assumed = {name: packets for sample in assumptions for name, packets in sample.items()}
    names = sorted(assumed, key=lambda name: (table.index(name.split("/")[0]), name))
    counted = np.array(in_parallel(_count, jobs))
    amounts = np.array([[sample[name] for name in names] for sample in terms], float)
    weights = 1 / counted[:, :1]  # so that errors are relative
    rates = np.array([nonnegative_fit(amounts * weights, each) for each in (counted * weights).T]).T
    # Until a flush is done, DMA reads through the cache what it would have read around it.
    signs = np.array([-1 if name.endswith("/flush") else 1 for name in names])
    direct = (counted * weights)[:, _DIRECT_BYTES]
    rates[:, _DIRECT_BYTES] = signs * nonnegative_fit(amounts * weights * signs, direct)
    prior = np.array([assumed[name] for name in names])
    pulls = np.diag(_PULL / np.maximum(np.maximum(prior, rates[:, 0]), 1))
    rates[:, 0] = nonnegative_fit(
        np.vstack([amounts * weights, pulls]), np.concatenate([np.ones(len(jobs)), pulls @ prior])
    )
    lines = ["// Written by `scripts/bench --npu refresh`: what one unit of each term executes."]
    file.write_text("\n".join([*lines, *map(_line, names, rates)]) + "\n")
    errors = amounts @ rates[:, 0] / counted[:, 0] - 1
    for i in np.argsort(-abs(errors))[:8]:
        print(f"{errors[i]:+7.1%} packets  {jobs[i][0]}: {jobs[i][1]}", file=sys.stderr)
