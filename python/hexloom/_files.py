"""Where the compiled files are."""

import sys
from pathlib import Path

PACKAGE = Path(__file__).absolute().parent
PLUGIN = "ggml-hexloom.dll" if sys.platform == "win32" else "libggml-hexloom.so"


def plugin_path() -> Path:
    """The plug-in, for GGML_BACKEND_PATH."""
    # A wheel has it inside this package. Elsewhere this package is in python/, beside it.
    in_wheel = PACKAGE / "lib" / "hexloom"
    return (in_wheel if in_wheel.is_dir() else PACKAGE.parents[1]) / PLUGIN
