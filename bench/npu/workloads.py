"""What can be counted: one op, or a whole token or prompt batch of a model."""

import subprocess
import tempfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from bench.contenders import BenchError
from bench.hollow_model import write_hollow
from bench.npu.count import Chip, Counts, count
from bench.random_model import SHAPES, Shape, tensors
from bench.stock import BUILD

_ONE_BATCH = BUILD / "hexloom-one-batch"
_HEAD_ROWS = 3072  # that are counted with the layers
MATMULS = ("matmul", "exact", "normed", "gated", "residual", "chained", "queries", "experts")
ROW_OPS = (
    "copy",
    "add",
    "silu",
    "norm",
    "softmax",
    "rope",
    "normed-rope",
    "sum",
    "sort",
    "hadamard",
)
# Elements and bytes of a block. The gguf package does not have Q2_0 yet.
_BLOCKS = {kind.name: sizes for kind, sizes in gguf.GGML_QUANT_SIZES.items()} | {"Q2_0": (64, 18)}


def _bytes(kind: str, elements: float) -> float:
    block, size = _BLOCKS[kind]
    return elements / block * size


@cache
def _random_blocks(kind: str) -> NDArray[np.uint8]:
    """Runs of 32 weights or more, in rows."""
    block, size = _BLOCKS[kind]
    content = subprocess.check_output([_ONE_BATCH, "blocks", kind])
    return np.frombuffer(content, np.uint8).reshape(-1, size * max(1, 32 // block))


def _write_random(path: Path, shape: Shape, types: dict[str, str]) -> Path:
    random = np.random.default_rng(0)
    for tensor in gguf.GGUFReader(write_hollow(path, shape, types), "r+").tensors:
        if "norm" in tensor.name:
            tensor.data[...] = 1
        else:
            blocks = _random_blocks(tensor.tensor_type.name)
            rows = tensor.data.view(np.uint8).reshape(-1, blocks.shape[1])
            rows[...] = blocks[random.integers(len(blocks), size=len(rows))]
    return path


@dataclass(frozen=True)
class Op:
    """As one_op.cpp takes it."""

    name: str
    kind: str
    sizes: tuple[int, ...]

    def __str__(self) -> str:
        return " ".join(map(str, (self.name, self.kind, *self.sizes)))

    @staticmethod
    def parse(text: str) -> "Op":
        name, kind, *sizes = text.split()
        return Op(name, kind.upper(), tuple(map(int, sizes)))

    def command(self) -> list[str]:
        return [str(BUILD / "hexloom-one-op"), *str(self).split()]

    def count(self, chip: Chip) -> Counts:
        return count(self.command(), chip)

    def tiles(self) -> float:
        """Of 32x32 weights, or of 1,024 other elements, that are read."""
        if self.name.endswith("attention"):
            _, groups, size, keys, _ = self.sizes
            return 2 * groups * size * keys / 1024
        rows, columns, tokens, *experts = self.sizes
        if self.name not in MATMULS:
            return rows * columns * tokens / 1024
        dense = {"gated": 2, "chained": 3}.get(self.name, 1)
        matrices = min(experts[0], experts[1] * tokens) if experts else dense
        return rows * columns / 1024 * matrices

    def streamed_bytes(self) -> float:
        return _bytes(self.kind, self.tiles() * 1024)


@dataclass(frozen=True)
class Model:
    """llama.cpp's graph for a published shape: one batch of `tokens`, after `depth` others."""

    name: str
    kind: str
    tokens: int
    depth: int = 0
    cache: str = "F16"

    def __str__(self) -> str:
        cache = "" if self.cache == "F16" else f" in {self.cache}"
        return f"{self.name} {self.kind}, {self.tokens} at depth {self.depth}{cache}"

    @property
    def shape(self) -> Shape:
        return SHAPES[self.name]

    def _wider_layers(self) -> list[bool]:
        """Where llama-quantize's Q4_K_M gives the value and down projections six bits."""
        count = self.shape.layers
        eighth = count // 8
        return [
            self.kind == "Q4_K_M" and (i < eighth or i >= 7 * count // 8 or (i - eighth) % 3 == 2)
            for i in range(count)
        ]

    def _types(self, shape: Shape, wider: list[bool]) -> dict[str, str]:
        types = {}
        for name, dims in tensors(shape).items():
            if len(dims) == 1 or name.endswith("ffn_gate_inp"):
                types[name] = "F32"
            elif name == "token_embd":  # the tied head
                wide = self.kind in ("Q8_0", "F16", "F32")
                types[name] = self.kind if wide else "Q8_0" if shape.width % 256 else "Q6_K"
            elif wider[int(name.split(".")[1])] and ("attn_v" in name or "ffn_down" in name):
                types[name] = "Q6_K"
            else:
                types[name] = self.kind.removesuffix("_M")
        return types

    def _read(self) -> list[tuple[str, float]]:
        """The type and the elements of each matrix that the batch reads."""
        shape = self.shape
        types = self._types(shape, self._wider_layers())
        share = min(1, shape.experts_used * self.tokens / (shape.experts or 1))
        return [
            (types[name], float(np.prod(dims)) * (share if len(dims) == 3 else 1))
            for name, dims in tensors(shape).items()
            if len(dims) > 1
        ]

    def tiles(self) -> float:
        return sum(elements for _, elements in self._read()) / 1024

    def streamed_bytes(self) -> float:
        """Weights, and the cache."""
        shape = self.shape
        cache = 2 * shape.layers * shape.kv_heads * shape.head_size * (self.depth + self.tokens)
        return sum(_bytes(*each) for each in [*self._read(), (self.cache, cache)])

    def __post_init__(self) -> None:
        if self.kind != "Q4_K_M" and self.kind not in gguf.GGMLQuantizationType.__members__:
            raise ValueError(f"no model can be made of the type '{self.kind}'")
        if self.cache not in ("F16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL"):
            raise ValueError(f"no cache can have the type '{self.cache}'")
        if self.depth < 0:
            raise ValueError("the depth cannot be below 0")

    def write(self, path: Path) -> Path:
        return write_hollow(path, self.shape, self._types(self.shape, self._wider_layers()))

    def _count(self, chip: Chip, wider: list[bool]) -> Counts:
        shape = replace(self.shape, layers=len(wider), vocab=_HEAD_ROWS)
        thin = replace(shape, width=256, hidden=256, heads=shape.kv_heads)
        with tempfile.TemporaryDirectory() as folder:
            model, filler = (
                _write_random(Path(folder) / name, each, self._types(each, wider))
                for name, each in (("model", shape), ("filler", thin))
            )
            cache = [filler, str(self.depth), self.cache]
            return count([_ONE_BATCH, "run", model, str(self.tokens), *map(str, cache)], chip)

    def count(self, chip: Chip) -> Counts:
        """A layer of each kind and a part of the head are counted, and multiplied.

        The last layer is apart, since llama.cpp drops most of a prompt's tokens within it.
        """
        *inner, last = self._wider_layers()
        total = ends = self._count(chip, [last])
        for wider in set(inner):
            layer = self._count(chip, [wider, last]).plus(ends, -1)
            # A layer cannot undo work. If it seems to, the last took another path when alone.
            if (
                min(layer.packets, layer.vtcm_scalar_loads, layer["ticks"] - layer["matrix_ticks"])
                < 0
            ):
                raise BenchError(f"the counts of one layer and of two disagree for {self}")
            total = total.plus(layer, inner.count(wider))
        kind = self._types(self.shape, self._wider_layers())["token_embd"]
        more = (self.shape.vocab - _HEAD_ROWS) / (3 * _HEAD_ROWS)
        return total.plus(_more_head(kind, self.shape.width, chip), more)


@cache
def _more_head(kind: str, width: int, chip: Chip) -> Counts:
    """What three times _HEAD_ROWS more rows cost."""
    large, small = (Op("matmul", kind, (n * _HEAD_ROWS, width, 1)).count(chip) for n in (4, 1))
    return large.plus(small, -1)
