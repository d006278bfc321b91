"""llama-imatrix reads each matmul's activations through a callback, so fusion must keep them."""

from pathlib import Path

import numpy as np
from gguf.gguf_reader import GGUFReader
from numpy.typing import NDArray

from tests.e2e.divergence import TEXT
from tests.e2e.models import follows_instructions, text_model
from tests.e2e.programs import Programs

# Stock rounds activations to F16 in up to 210 matmuls; a square doubles their relative error.
TOLERANCE = 2 * 2**-11 * 210**0.5


def importance(programs: Programs, output: Path) -> dict[str, NDArray[np.float32]]:
    model = text_model("F16")
    options = ["-c", "64", "-b", "64", "--chunks", "1", "--no-ppl", "-dev"]
    device = "none" if programs.device == "CPU" else programs.device
    programs.run("llama-imatrix", "-m", model, "-f", TEXT, "-o", output, *options, device)
    sums = [tensor for tensor in GGUFReader(output).tensors if tensor.name.endswith(".in_sum2")]
    return {tensor.name: np.array(tensor.data) for tensor in sums}


def test_imatrix_is_the_same_as_stocks(stock: Programs, hexloom: Programs, tmp_path: Path) -> None:
    ours = importance(hexloom, tmp_path / "ours.gguf")
    theirs = importance(stock, tmp_path / "theirs.gguf")
    assert ours.keys() == theirs.keys()
    assert len(ours) == (210 if follows_instructions() else 48)
    errors = {
        name: float(np.linalg.norm(ours[name] - values) / np.linalg.norm(values))
        for name, values in theirs.items()
    }
    assert {name: error for name, error in errors.items() if not error <= TOLERANCE} == {}
    assert max(errors.values()) > 0, "the same bits mean that the plug-in did not run"
