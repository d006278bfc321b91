"""One model on several devices, on a group of cores, and on RPC servers.

The emulator is slow, so it gets a tiny model, and the real one only among the long tests.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import pytest

from bench.random_model import Shape, describe, tensors
from bench.servers import NO_COMM, serve
from tests.e2e.divergence import ALLOWED_RATIO, Trial, working_devices
from tests.e2e.models import text_model
from tests.e2e.programs import Programs


def write_tiny_model(path: Path, experts: int = 0) -> Path:
    """Its tokens are bytes, and its weights are large enough for errors to show in the logits."""
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    shape = Shape("llama", 3, 128, 256, 2, 2, 64, len(tokens), experts, experts // 2)
    out = gguf.GGUFWriter(path, shape.arch)
    describe(shape, out)
    del out.kv_data[0][gguf.Keys.Tokenizer.MODEL]
    out.add_tokenizer_model("llama")
    out.add_token_list(tokens)
    out.add_token_types([gguf.TokenType.CONTROL] * 3 + [gguf.TokenType.BYTE] * 256)
    rng = np.random.default_rng(0)
    for name, dims in tensors(shape).items():
        values = rng.standard_normal(dims, dtype=np.float32) * 0.1
        if len(dims) == 1:
            out.add_tensor(f"{name}.weight", values + 1)
        else:
            kind = gguf.GGMLQuantizationType.Q8_0
            out.add_tensor(f"{name}.weight", gguf.quantize(values, kind), raw_dtype=kind)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    return path


@pytest.fixture(scope="module")
def tiny(stock: Programs, tmp_path_factory: pytest.TempPathFactory) -> Trial:
    folder = tmp_path_factory.mktemp("tiny")
    return Trial.of(stock, write_tiny_model(folder / "tiny.gguf"), folder, 64, 1)


@pytest.fixture(scope="module")
def real(stock: Programs, tmp_path_factory: pytest.TempPathFactory) -> Trial:
    """It scores 189 tokens. Over 31, the order of a sum alone moves the divergence threefold."""
    model = text_model("Q8_0")
    return Trial.of(stock, model, tmp_path_factory.mktemp("real"), 128, 3)


@dataclass(frozen=True)
class Setup:
    programs: Programs
    trial: Trial
    alone: float  # the divergence on one device


@pytest.fixture(
    scope="module",
    params=["cpu-real", "emulator-tiny", pytest.param("emulator-real", marks=pytest.mark.long)],
)
def setup(request: pytest.FixtureRequest, hexloom: Programs) -> Setup:
    target, model = request.param.split("-")
    programs = hexloom.with_settings(HEXLOOM_TARGET=target, HEXLOOM_NHVX="1")
    trial: Trial = request.getfixturevalue(model)
    alone, _ = trial.run(programs, working=1)
    assert alone > 0
    return Setup(programs, trial, alone)


# Both models have fewer than four KV heads, so four devices have empty shares of attention anyway.
@pytest.mark.parametrize(
    ("devices", "options", "working"),
    [
        ("2", "-sm layer", 2),
        ("3", "-sm layer -ts 1,0,1 -ub 32", 2),
        ("4", "-sm layer -ts 1,1,1,1", 4),  # or free memory, which varies, decides
        ("2", "-sm tensor", 2),
        ("3", "-sm tensor -ts 3,2,1", 3),
        ("4", "-sm tensor", 4),
        ("HTP0[0-1:0]", "", 1),
        ("HTP0[0-2:0]", "", 1),
        ("HTP0[0-3:0]", "", 1),
    ],
)
def test_a_split_model_is_as_accurate_as_on_one_device(
    setup: Setup, devices: str, options: str, working: int
) -> None:
    programs = setup.programs.with_settings(HEXLOOM_DEVICES=devices)
    divergence, log = setup.trial.run(programs, *options.split(), working=working)
    print(f"{devices} {options}: mean KL divergence {divergence}, against {setup.alone}")
    assert len(working_devices(log)) == working
    assert ("a group of" in log) == ("[" in devices)
    assert "by copies" not in log
    assert divergence <= ALLOWED_RATIO * setup.alone


@pytest.fixture(scope="module")
def tiny_alone(hexloom: Programs, tiny: Trial) -> float:
    return tiny.run(hexloom)[0]


@pytest.mark.parametrize("mode", ["layer", "tensor"])
def test_the_npu_and_the_host_share_a_model(
    hexloom: Programs, tiny: Trial, tiny_alone: float, mode: str
) -> None:
    both = hexloom.with_settings(HEXLOOM_TARGET="emulator,cpu", HEXLOOM_NHVX="1")
    divergence, log = tiny.run(both, "-dev", "HTP0,LOOM0", "-sm", mode, "-ts", "1,1", working=2)
    assert working_devices(log) == {"HTP0", "LOOM0"}
    assert divergence <= ALLOWED_RATIO * tiny_alone


@pytest.mark.parametrize(
    ("select", "shown", "absent"),
    [
        ("0", "by copies", "ALLREDUCE"),
        ("1", "ALLREDUCE|", "ALLREDUCE+"),
        ("2", "ALLREDUCE+ADD|", "by copies"),
    ],
)
def test_ar_select_chooses_the_all_reduce(
    hexloom: Programs, tiny: Trial, tiny_alone: float, select: str, shown: str, absent: str
) -> None:
    settings = {"HEXLOOM_NDEV": "3", "GGML_HEXAGON_AR_SELECT": select, "HEXLOOM_VERBOSE": "1"}
    divergence, log = tiny.run(hexloom.with_settings(**settings), "-sm", "tensor")
    assert shown in log
    assert absent not in log
    assert divergence <= ALLOWED_RATIO * tiny_alone


@pytest.mark.parametrize("mode", ["layer", "tensor"])
def test_two_rpc_servers_run_the_model_with_tiled_weights(
    stock: Programs, hexloom: Programs, real: Trial, tmp_path: Path, mode: str
) -> None:
    """The second server refuses an op, of which the client never hears."""
    logs = [tmp_path / "first", tmp_path / "second"]
    settings = hexloom.settings | {"HEXLOOM_VERBOSE": "1"}
    with (
        serve(hexloom.device, 1, logs[0], **settings) as first,
        serve(hexloom.device, 1, logs[1], **settings, HEXLOOM_OPFILTER="FLASH_ATTN_EXT") as second,
    ):
        options = ["--rpc", f"{first},{second}", "-dev", "RPC0,RPC1", "-sm", mode]
        divergence, _ = real.run(stock.with_settings(**NO_COMM), *options)
    assert divergence <= ALLOWED_RATIO * real.run(hexloom)[0]
    for log in (path.read_text() for path in logs):
        products = re.findall(r"\|q\d_\w+ x .*\|matmul\S*( tiled)? vtcm", log)
        assert set(products) == {" tiled"}
    assert "ggml's CPU backend: FLASH_ATTN_EXT" in logs[1].read_text()


def test_profile_lines_have_the_fields_that_the_in_tree_scripts_read(
    hexloom: Programs, tiny: Trial
) -> None:
    """They split a line at bars into seven fields, and search the first and the last."""
    _, log = tiny.run(
        hexloom.with_settings(GGML_HEXAGON_PROFILE="2", HEXLOOM_NDEV="2"), "-sm", "tensor"
    )
    assert log.count("reads no hardware counters") == 1
    lines = [line.split("|") for line in log.splitlines() if "profile-op" in line]
    assert len(lines) > 30
    for op, _names, dims, types, strides, _kernel, times in lines:
        assert re.search(r"ggml-hex: LOOM[01] profile-op [A-Z_0-9+]+$", op)
        assert re.fullmatch(r"[\d:x >-]+", dims + strides)
        assert dims.count(" x ") == types.count(" x ")
        assert re.fullmatch(r"usec \d+ cycles [1-9]\d* start \d+ mhz [\d.]+", times)
