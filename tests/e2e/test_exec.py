"""What `hexloom exec` gives a program, and what it says."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bench.stock import PLUGIN, STOCK_BIN
from tests.e2e.tool import LLAMA_BENCH, TOOL, own_lines, run_copy, run_tool


def test_it_says_in_one_line_which_device_the_program_got() -> None:
    result = run_tool("exec", "--", STOCK_BIN / "llama-completion", "--list-devices")
    [line] = own_lines(result)
    assert re.fullmatch(r"hexloom: the program gets LOOM0 \(.+\); loaded by ggml [\d.]+", line)


def test_it_says_so_if_the_plugin_was_never_loaded() -> None:
    result = run_tool("exec", "--", "sh", "-c", "exit 3")
    [line] = own_lines(result)
    assert line.startswith("hexloom: sh never loaded the plug-in")
    assert result.returncode == 3


def test_a_child_of_the_program_counts() -> None:
    result = run_tool("exec", "--", "sh", "-c", '"$0" --list-devices; true', LLAMA_BENCH)
    assert "the program gets LOOM0" in result.stderr
    assert "never loaded" not in result.stderr


def test_the_program_has_no_child_of_ours_and_its_own_sitecustomize(tmp_path: Path) -> None:
    (tmp_path / "sitecustomize.py").write_text("print('theirs')")
    code = "import os\ntry: os.wait()\nexcept ChildProcessError: print('no child')"
    result = run_tool("exec", "--", sys.executable, "-c", code, PYTHONPATH=str(tmp_path))
    assert result.stdout == "theirs\nno child\n"


def test_llama_cpp_gets_the_plugin_though_it_looks_for_none(tmp_path: Path) -> None:
    """It looks only while it has no backend, and a build may have its CPU backend linked in."""
    source = tmp_path / "main.cpp"
    source.write_text("""#include "llama.h"
        int main(int, char** argv) {
            ggml_backend_load(argv[1]);
            llama_backend_init();
            return ggml_backend_dev_by_name("LOOM0") == nullptr;
        }""")
    lib, program = STOCK_BIN.parent / "lib", tmp_path / "program"
    linking = f"-Wl,--dynamic-linker={next(lib.glob('ld-linux*'))},-rpath,{lib},--disable-new-dtags"
    options = [f"-I{STOCK_BIN.parent}/include", f"-L{lib}", "-lllama", "-lggml", linking]
    options += ["-Wl,--allow-shlib-undefined"]
    subprocess.run(["clang++-19", source, "-o", program, *options], check=True)
    cpu = next(STOCK_BIN.glob("libggml-cpu*x64.so"))
    assert run_copy(program, cpu, GGML_BACKEND_PATH=str(PLUGIN)).returncode == 1
    assert run_tool("exec", "--", program, cpu).returncode == 0
    hook = PLUGIN.parent / "preload" / "libhexloom-llama-hook.so"
    assert "libstdc++" not in subprocess.check_output(["readelf", "--dynamic", hook], text=True)


def test_a_program_that_cannot_start_gets_one_line(tmp_path: Path) -> None:
    [line] = own_lines(run_tool("exec", "--", tmp_path / "absent"))
    assert "cannot run" in line


@pytest.mark.parametrize(
    ("words", "cores"),
    [
        ("llama-cli -C 0x2", "1"),
        ("bin/llama-cli -C F5", "0,2,4-7"),
        ("other --cpu_mask 10000000000000000", "64"),
        ("other -Cr 2-3 -C 0x1", "0,2-3"),
        ("other --cpu-range -1", "0-1"),
        ("other -Cr 510-", "510-511"),
        ("llama-cli -C 0xZ", ""),
        ("make -C cafe", ""),
    ],
)
def test_it_passes_on_the_cores_that_llama_cpp_is_given(words: str, cores: str) -> None:
    command = ["exec", "--", "sh", "-c", 'printf %s "$HEXLOOM_CPUS"', *words.split()]
    assert run_tool(*command).stdout == cores
    assert run_tool(*command, HEXLOOM_CPUS="9").stdout == "9"


def test_it_stops_and_names_a_limit_on_processes() -> None:
    user = ["setpriv", "--reuid=54321"]  # the limit does not bind root
    user = user if os.geteuid() == 0 else []
    if subprocess.run([*user, LLAMA_BENCH, "--help"], capture_output=True, check=False).returncode:
        pytest.skip("another user cannot run the programs of this checkout")
    limited = [*user, "prlimit", "--nproc=3"]
    result = subprocess.run(
        [*limited, TOOL, "exec", "--", LLAMA_BENCH, "--list-devices"],
        env=os.environ | {"HEXLOOM_TARGET": "cpu", "HEXLOOM_DEVICES": "4"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert "ulimit -u" in result.stderr


def test_it_keeps_rpc_servers_from_opening_a_port_unless_the_user_has_chosen(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    monkeypatch.delenv("GGML_RPC_NO_COMM", raising=False)
    command = ["exec", "--", "printenv", "GGML_RPC_NO_COMM"]
    assert run_tool(*command).stdout == "1\n"
    assert run_tool(*command, GGML_RPC_NO_COMM="mine").stdout == "mine\n"
