"""A Stable Diffusion model with random weights, in the shapes of SDXS-512.

That is the smallest which stable-diffusion.cpp knows: CLIP, a UNet of three levels, and the tiny
decoder TAESD.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from gguf import GGUFWriter

Shapes = Iterator[tuple[str, tuple[int, ...]]]

TEXT_WIDTH = 768
TIME_WIDTH = 1280


def layer(name: str, *shape: int, bias: bool = True) -> Shapes:
    """A norm, a linear layer or a convolution, by the rank of its shape."""
    yield f"{name}.weight", shape
    if bias:
        yield f"{name}.bias", shape[:1]


def text_encoder(name: str) -> Shapes:
    width = TEXT_WIDTH
    yield from layer(f"{name}.embeddings.token_embedding", 49408, width, bias=False)
    yield from layer(f"{name}.embeddings.position_embedding", 77, width, bias=False)
    for block in (f"{name}.encoder.layers.{number}" for number in range(12)):
        for part in ("q", "k", "v", "out"):
            yield from layer(f"{block}.self_attn.{part}_proj", width, width)
        yield from layer(f"{block}.layer_norm1", width)
        yield from layer(f"{block}.layer_norm2", width)
        yield from layer(f"{block}.mlp.fc1", 4 * width, width)
        yield from layer(f"{block}.mlp.fc2", width, 4 * width)
    yield from layer(f"{name}.final_layer_norm", width)


def residual_block(name: str, inputs: int, width: int) -> Shapes:
    yield from layer(f"{name}.in_layers.0", inputs)
    yield from layer(f"{name}.in_layers.2", width, inputs, 3, 3)
    yield from layer(f"{name}.emb_layers.1", width, TIME_WIDTH)
    yield from layer(f"{name}.out_layers.0", width)
    yield from layer(f"{name}.out_layers.3", width, width, 3, 3)
    if inputs != width:
        yield from layer(f"{name}.skip_connection", width, inputs, 1, 1)


def transformer(name: str, width: int) -> Shapes:
    yield from layer(f"{name}.norm", width)
    yield from layer(f"{name}.proj_in", width, width, 1, 1)
    yield from layer(f"{name}.proj_out", width, width, 1, 1)
    block = f"{name}.transformer_blocks.0"
    for attention, context in (("attn1", width), ("attn2", TEXT_WIDTH)):
        for part, inputs in (("q", width), ("k", context), ("v", context)):
            yield from layer(f"{block}.{attention}.to_{part}", width, inputs, bias=False)
        yield from layer(f"{block}.{attention}.to_out.0", width, width)
    for norm in ("norm1", "norm2", "norm3"):
        yield from layer(f"{block}.{norm}", width)
    yield from layer(f"{block}.ff.net.0.proj", 8 * width, width)
    yield from layer(f"{block}.ff.net.2", width, 4 * width)


def unet(name: str) -> Shapes:
    """The blocks keep the numbers that they have in the full model."""
    yield from layer(f"{name}.time_embed.0", TIME_WIDTH, 320)
    yield from layer(f"{name}.time_embed.2", TIME_WIDTH, TIME_WIDTH)
    yield from layer(f"{name}.input_blocks.0.0", 320, 4, 3, 3)
    for block, inputs, width in (
        ("input_blocks.1", 320, 320),
        ("input_blocks.4", 320, 640),
        ("input_blocks.7", 640, 1280),
        ("output_blocks.0", 2560, 1280),
        ("output_blocks.1", 1920, 1280),
        ("output_blocks.3", 1920, 640),
        ("output_blocks.4", 960, 640),
        ("output_blocks.6", 960, 320),
        ("output_blocks.7", 640, 320),
    ):
        yield from residual_block(f"{name}.{block}.0", inputs, width)
        if width > 320:
            yield from transformer(f"{name}.{block}.1", width)
    for resampler, width in (
        ("input_blocks.3.0.op", 320),
        ("input_blocks.6.0.op", 640),
        ("output_blocks.2.1.conv", 1280),
        ("output_blocks.5.2.conv", 640),
    ):
        yield from layer(f"{name}.{resampler}", width, width, 3, 3)
    yield from layer(f"{name}.out.0", 320)
    yield from layer(f"{name}.out.2", 4, 320, 3, 3)


def decoder(name: str) -> Shapes:
    yield from layer(f"{name}.0", 64, 4, 3, 3)
    for block in (2, 3, 4, 7, 8, 9, 12, 13, 14, 17):
        for part in (0, 2, 4):
            yield from layer(f"{name}.{block}.conv.{part}", 64, 64, 3, 3)
    for block in (6, 11, 16):
        yield from layer(f"{name}.{block}", 64, 64, 3, 3, bias=False)
    yield from layer(f"{name}.18", 3, 64, 3, 3)


def random_diffusion_model(path: Path) -> Path:
    """Writes about 900 MB. A layer keeps the size of its values, and the picture is about grey."""
    random = np.random.default_rng(0)
    writer = GGUFWriter(path, "sd")
    for name, shape in (
        *text_encoder("cond_stage_model.transformer.text_model"),
        *unet("model.diffusion_model"),
        *decoder("tae.decoder.layers"),
    ):
        values = random.standard_normal(shape, np.float32)
        if name.startswith("tae.decoder.layers.18."):
            values[...] = values / 128 if len(shape) > 1 else np.full_like(values, 0.5)
        elif len(shape) > 1:
            values /= np.sqrt(values[0].size)
        else:
            values[...] = values / 10 + name.endswith(".weight")
        writer.add_tensor(name, values.astype(np.float16 if len(shape) > 1 else np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
