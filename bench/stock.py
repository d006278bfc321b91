"""Where the stock programs, the plug-in and the models are, and how to run with or without it."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
STOCK_BIN = BUILD / "stock" / "bin"
STAND_IN = BUILD / "stand-in"
PLUGIN = BUILD / "libggml-hexloom.so"


def environment(*, plugin: bool, **settings: str) -> dict[str, str]:
    """This process's environment, with the plug-in either loaded or certainly not."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name != "GGML_BACKEND_PATH" and not name.startswith("LLAMA_ARG_")
    }
    return inherited | ({"GGML_BACKEND_PATH": str(PLUGIN)} if plugin else {}) | settings


def model_file(name: str, weight_type: str) -> Path:
    """The cached file of a model, made first if need be."""
    command = [str(ROOT / "scripts" / "model"), name, weight_type]
    return Path(subprocess.check_output(command, text=True).rstrip("\n"))
