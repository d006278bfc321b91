"""The simulator of many cores. No test here asserts a speed of this machine."""

import subprocess
from pathlib import Path

import pytest

from bench.many_cores.command import PROGRAM, Socket, simulate, two_layers
from bench.random_model import Shape
from bench.stock import BUILD


@pytest.mark.long
def test_a_replay_repeats_its_figures_and_keeps_to_the_bandwidth(tmp_path: Path) -> None:
    """The program itself checks the logits' bits, and that each task ran once, in its stage."""
    subprocess.run(["cmake", "--build", BUILD, "--target", PROGRAM], check=True)
    model = two_layers(Shape("llama", 2, 512, 1024, 8, 2, 64, 1024), tmp_path / "model.gguf")
    slow = Socket(100, 0.01)
    wanted = [(workers, slow) for workers in (1, 2, 9, 70)]
    runs = simulate(model, 8, 80, 2, wanted)
    assert simulate(model, 8, 80, 2, wanted) == runs
    for run in runs.values():
        assert run.time > run.weight_bytes / slow.gigabytes_per_second > 0
