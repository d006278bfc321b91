"""Download what a converter needs of a Hugging Face model: checkpoint.py REPOSITORY FOLDER."""

import sys
from pathlib import Path

from huggingface_hub import snapshot_download
from safetensors import safe_open
from safetensors.torch import save_file

repository, folder = sys.argv[1:]
try:
    snapshot_download(
        repository,
        local_dir=folder,
        allow_patterns=["*.json", "*.txt", "model.safetensors"],
        ignore_patterns=["onnx/*", "openvino/*"],
    )
except OSError as error:
    sys.exit(f"hexloom: could not download {repository}: {error}")

# GPT-2's file holds each layer's causal mask as if it were a weight, and the converter refuses it.
weights = Path(folder, "model.safetensors")
with safe_open(weights, "pt") as stored:
    names = stored.keys()
    kept = [name for name in names if not name.endswith((".attn.bias", ".attn.masked_bias"))]
    if kept != names:
        trimmed = weights.with_suffix(".trimmed")
        save_file({name: stored.get_tensor(name) for name in kept}, trimmed, stored.metadata())
        trimmed.replace(weights)
