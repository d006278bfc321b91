"""Asks the planner for its estimate of a workload."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from bench.contenders import BenchError
from bench.hollow_model import TINY, hollow_model
from bench.npu.workloads import Model, Op
from bench.stock import BUILD, STOCK_BIN, environment


def plan_of(work: Op | Model, machine: str, **settings: str) -> Any:
    """As `hexloom explain --json` gives it."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "model.gguf"
        if isinstance(work, Model):
            command = [str(BUILD / "hexloom"), "explain", str(work.write(file)), "--json"]
            command += ["--llama-bench", str(STOCK_BIN / "llama-bench"), "--tokens"]
            command += [str(work.tokens), "--machine", machine, "--", "-fa", "1"]
            command += ["-d", str(work.depth)]
        else:  # tools/planner/protocol.h; the planner checks a model file, which no op reads
            command = work.command()
            settings |= {
                "GGML_BACKEND_PATH": str(BUILD / "libhexloom-planner.so"),
                "HEXLOOM_PLANNER_MODEL": str(hollow_model(file, TINY, "Q4_0")),
                "HEXLOOM_PLANNER_MACHINE": machine,
            }
        variables = environment(plugin=False, **settings)
        ran = subprocess.run(command, env=variables, capture_output=True, text=True)
    if ran.returncode != 0 or not ran.stdout.strip().endswith("}"):
        raise BenchError(f"the planner has no plan for {work}:\n{ran.stdout}{ran.stderr[-2000:]}")
    return json.loads(ran.stdout.rpartition("hexloom-answer: ")[2])
