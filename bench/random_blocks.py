"""Write a GGUF like random_model's, whose weights are random quantised blocks.

llama-quantize takes many minutes and an importance matrix to make the smallest types, and knows no
NVFP4. But any bytes are a valid block, and speed does not depend on which they are.

    python -m bench.random_blocks qwen3-0.6b IQ_MIX out.gguf
"""

import argparse
import sys
from functools import cache

import gguf
import numpy as np
import numpy.typing as npt

from bench.random_model import SHAPES, Shape, describe, finish, tensors

TYPES = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "TQ1_0", "TQ2_0"]
TYPES += ["NVFP4", "IQ_MIX"]

# Layers take these in turn, as in the files that choose a type for each tensor.
MIX = {
    "attn_q": ["IQ2_S", "IQ3_XXS"],
    "attn_k": ["IQ2_S", "IQ3_XXS"],
    "attn_v": ["Q4_K"],
    "attn_output": ["IQ3_S"],
    "ffn_gate": ["IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS"],
    "ffn_up": ["IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS"],
    "ffn_down": ["IQ3_S", "IQ3_XXS", "IQ2_S"],
}
HEAD = "Q5_K"  # what llama-quantize gives the output head of such files


@cache
def _blocks(kind: gguf.GGMLQuantizationType) -> npt.NDArray[np.uint8]:
    """Those of many random blocks whose weights are about as large as a trained model's."""
    shape = (1 << 16, gguf.GGML_QUANT_SIZES[kind][1])
    blocks = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    with np.errstate(all="ignore"):
        size = np.sqrt(np.mean(gguf.dequantize(blocks, kind) ** 2, axis=1))
    kept: npt.NDArray[np.uint8] = blocks[(size > 0.01) & (size < 0.04)]
    return kept


def _type_of(name: str, weight_type: str) -> str:
    if weight_type != "IQ_MIX":
        return weight_type
    _, layer, role = name.split(".")
    choices = MIX[role.removesuffix("_exps")]
    return choices[int(layer) % len(choices)]


def write(s: Shape, weight_type: str, path: str, head: str = HEAD) -> None:
    out = gguf.GGUFWriter(path, s.arch)
    describe(s, out)
    rng = np.random.default_rng(0)
    for name, shape in tensors(s).items():
        if len(shape) == 1 or name.endswith("ffn_gate_inp"):
            values = rng.standard_normal(shape, dtype=np.float32) * 0.02
            out.add_tensor(f"{name}.weight", values + 1 if len(shape) == 1 else values)
            continue
        type_name = head if name == "token_embd" else _type_of(name, weight_type)
        kind = gguf.GGMLQuantizationType[type_name]
        across, rest = divmod(shape[-1], gguf.GGML_QUANT_SIZES[kind][0])
        if rest:
            sys.exit(f"hexloom: rows of {shape[-1]} are not whole blocks of {kind.name}")
        chosen = rng.choice(_blocks(kind), (*shape[:-1], across))
        out.add_tensor(f"{name}.weight", chosen.reshape(*shape[:-1], -1), raw_dtype=kind)
    finish(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("type", choices=TYPES)
    parser.add_argument("path")
    args = parser.parse_args()
    write(SHAPES[args.shape], args.type, args.path)
