"""What splitting a model costs, side by side on two cores.

    python -m bench.devices [--model qwen3-0.6b:Q4_0] [--rounds 6]

Compares two devices of one thread each, split by tensor, with one device of two threads; and
Hexloom's lead over the stock CPU backend when both are served over RPC with its lead at home.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import gguf

from bench.servers import NO_COMM, serve
from bench.stats import estimate, paired_ratio
from bench.stock import STOCK_BIN, environment, model_file

THREADS = 2
WORK = ["-p", "64", "-n", "16", "-r", "2", "-fa", "on", "-t", str(THREADS)]
CPU = {"HEXLOOM_TARGET": "cpu"}


def untied(model: Path, path: Path) -> Path:
    """A copy with an output head of its own. llama.cpp splits that, and mirrors a tied one."""
    source = gguf.GGUFReader(model)
    out = gguf.GGUFWriter(path, source.fields["general.architecture"].contents())
    for name, field in source.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            out.add_key_value(name, field.contents(), field.types[0])
    for tensor in source.tensors:
        for name in [tensor.name] + ["output.weight"] * (tensor.name == "token_embd.weight"):
            out.add_tensor(name, tensor.data, raw_dtype=tensor.tensor_type)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    return path


def speeds(model: Path, options: list[str], settings: dict[str, str]) -> dict[str, float]:
    """Tokens a second in the last repetition. The plug-in is loaded if it has settings."""
    output = subprocess.run(
        [STOCK_BIN / "llama-bench", "-m", model, *WORK, *options, "-o", "json"],
        env=environment(plugin=bool(settings), **NO_COMM, **settings),
        capture_output=True,
        check=True,
    ).stdout
    return {
        "prompt" if row["n_prompt"] else "generation": row["samples_ts"][-1]
        for row in json.loads(output)
    }


def measure(model: Path, contender: str, log: Path) -> dict[str, float]:
    if contender.startswith("served"):
        device = "CPU" if contender == "served stock" else "LOOM0"
        with serve(device, THREADS, log, **CPU) as endpoint:
            return speeds(model, ["--rpc", endpoint, "-dev", "RPC0"], {})
    if contender == "split":
        two = CPU | {"HEXLOOM_NDEV": "2", "HEXLOOM_NHVX": "1"}
        return speeds(model, ["-dev", "LOOM0/LOOM1", "-sm", "tensor"], two)
    return speeds(model, ["-dev", "LOOM0"], CPU) if contender == "one" else speeds(model, [], {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--model", default="qwen3-0.6b:Q4_0", help="shape:type, as in scripts/bench"
    )
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--only", choices=["split", "rpc"])
    parser.add_argument("--tied", action="store_true", help="keep the output head tied")
    arguments = parser.parse_args()
    shape, weight_type = arguments.model.split(":")
    model = model_file(f"random-{shape}", weight_type)
    field = ["one"]
    field += ["split"] if arguments.only != "rpc" else []
    field += ["stock", "served", "served stock"] if arguments.only != "split" else []

    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder:
        model = model if arguments.tied else untied(model, Path(folder) / "model.gguf")
        for turn in range(arguments.rounds):
            first = turn % len(field)
            for contender in field[first:] + field[:first]:
                measured = measure(model, contender, Path(folder) / "log")
                print(contender, measured, file=sys.stderr)
                for work, speed in measured.items():
                    samples[work][contender].append(speed)

    for work, of in samples.items():
        if "split" in of:
            print(f"{work}: two devices over one: {paired_ratio(of['split'], of['one'])}")
        if "served" in of:
            home = [a / b for a, b in zip(of["one"], of["stock"], strict=True)]
            served = [a / b for a, b in zip(of["served"], of["served stock"], strict=True)]
            print(
                f"{work}: lead at home {estimate(home)}, served {estimate(served)}, "
                f"kept {paired_ratio(served, home)}; "
                f"served over at home {paired_ratio(of['served'], of['one'])}"
            )


if __name__ == "__main__":
    main()
