"""What a stranger is handed: the command, the installed files and the packages."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bench.hollow_model import TINY, hollow_model
from bench.stock import PLUGIN, ROOT, STOCK_BIN
from tests.e2e.models import text_model
from tests.e2e.peers import from_pypi
from tests.e2e.tool import LLAMA_BENCH, TOOL, run_copy, run_tool

BUILD = TOOL.resolve().parent
GGML_SOURCE = STOCK_BIN.parent / "ggml-src"
# For builds whose speed does not matter.
QUICK = ["-GNinja", "-DCMAKE_BUILD_TYPE=None", "-DHEXLOOM_PLAIN_KERNELS=ON", "-DHEXLOOM_UNITY=ON"]
QUICK += ["-DHEXLOOM_ISAS=avx2", "-DHEXLOOM_HEXAGON=OFF", "-DCMAKE_CXX_COMPILER=clang++-19"]


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def test_the_plugin_exports_only_its_entry_point() -> None:
    assert output_of("nm", "--dynamic", "--defined-only", "-j", PLUGIN).split() == [
        "ggml_backend_init"
    ]


def test_version_and_help() -> None:
    assert re.fullmatch(r"hexloom [\d.]+, built for ggml [\d.]+\n", run_tool("--version").stdout)
    assert {"exec", "explain", "report"} <= set(run_tool("--help").stdout.split())
    assert run_tool().returncode == 1
    assert run_tool("--bogus").returncode == 2


def test_exec_hands_on_arguments_and_the_exit_code() -> None:
    script = 'printf "%s|" "$@"; exit 7'
    result = run_tool("exec", "--", "sh", "-c", script, "sh", "a b", "--help", "$HOME", "", "[x,y]")
    assert (result.returncode, result.stdout) == (7, "a b|--help|$HOME||[x,y]|")
    assert "no program named 'absent'" in run_tool("exec", "--", "absent").stderr


def test_exec_stops_rather_than_run_without_a_device() -> None:
    result = run_tool("exec", "--", LLAMA_BENCH, "--list-devices", HEXLOOM_NHVX="many")
    assert (result.returncode, result.stdout) == (1, "")
    assert "HEXLOOM_NHVX='many'" in result.stderr


@pytest.mark.parametrize(("chosen", "compiler"), [(None, "Clang 19"), ("g++", "GNU")])
def test_pip_builds_with_clang_unless_told_otherwise(
    chosen: str | None, compiler: str, tmp_path: Path
) -> None:
    """The project ends where it has found its compiler."""
    head = re.match(r".*?^project\(.*?\n", (ROOT / "CMakeLists.txt").read_text(), re.S | re.M)
    assert head
    (tmp_path / "CMakeLists.txt").write_text(f"{head[0]}message(FATAL_ERROR enough)\n")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    env = {name: value for name, value in os.environ.items() if name != "CXX"}
    env["PYTHONPATH"] = str(from_pypi("scikit-build-core==1.2.1"))
    result = subprocess.run(
        [sys.executable, "-c", "from scikit_build_core import build; build.build_wheel('.')"],
        cwd=tmp_path,
        env=env | ({"CXX": chosen} if chosen else {}),
        capture_output=True,
        text=True,
        check=False,
    )
    assert f"compiler identification is {compiler}" in result.stdout, result.stderr


def install(how: str, into: Path) -> Path:
    if how == "cmake":
        output_of("cmake", "--install", BUILD, "--prefix", into)
    else:
        output_of("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", how, "-B", into.parent)
        [package] = into.parent.glob("hexloom-*")
        into.mkdir()
        unpack = ("dpkg-deb", "-x", package) if how == "DEB" else ("tar", "-xf", package, "-C")
        output_of(*unpack, into)
    [tool] = into.glob("**/bin/hexloom")
    return tool


@pytest.mark.parametrize("how", ["cmake", "TGZ", pytest.param("DEB", marks=pytest.mark.long)])
def test_an_installed_copy_generates_text(how: str, tmp_path: Path) -> None:
    prefix = tmp_path / "my programs"
    tool = install(how, prefix)
    model = text_model("Q4_0")
    options = ["-p", "1, 2, 3, 4, 5,", *"-n 6 -c 256 --temp 0 -no-cnv -v -dev LOOM0".split()]
    result = run_copy(tool, "exec", "--", STOCK_BIN / "llama-completion", "-m", model, *options)
    assert "5, 6, 7" in result.stdout, result.stderr[-2000:]
    assert f"loaded Hexloom backend from {prefix}" in result.stderr
    tiny = hollow_model(tmp_path / "tiny.gguf", TINY, "Q4_0")
    assert "MUL_MAT" in run_copy(tool, "explain", "--llama-bench", LLAMA_BENCH, tiny).stdout


def run_static_example(folder: Path, *settings: str) -> None:
    ggml = f"-DGGML_SOURCE={GGML_SOURCE}"
    options = [
        "-G",
        "Ninja",
        ggml,
        "-DGGML_CPU=OFF",
        "-DGGML_CCACHE=OFF",
        "-DCMAKE_BUILD_TYPE=None",
    ]
    # stable-diffusion.cpp lengthens tensors' names so.
    options += [f"-DCMAKE_{language}_FLAGS=-DGGML_MAX_NAME=128" for language in ("C", "CXX")]
    output_of("cmake", "-S", ROOT / "examples" / "static", "-B", folder, *options, *settings)
    output_of("cmake", "--build", folder)
    assert output_of(folder / "example") == "LOOM0 gives 321 and 654\n"
    assert "ggml" not in output_of("readelf", "--dynamic", folder / "example")
    refused = run_copy(folder / "example", HEXLOOM_NHVX="many")
    assert "no Hexloom: HEXLOOM_NHVX='many'" in refused.stderr


def test_an_app_links_the_installed_library(tmp_path: Path) -> None:
    install("cmake", tmp_path / "my programs")
    run_static_example(tmp_path / "app", f"-DCMAKE_PREFIX_PATH={tmp_path / 'my programs'}")


@pytest.mark.long
def test_an_app_builds_hexloom_as_a_subdirectory(tmp_path: Path) -> None:
    run_static_example(
        tmp_path, f"-DHEXLOOM_SOURCE={ROOT}", "-DHEXLOOM_ISAS=avx2", "-DHEXLOOM_HEXAGON=OFF"
    )


@pytest.mark.long
def test_a_build_for_one_ggml_source_downloads_nothing_and_serves_it(tmp_path: Path) -> None:
    """The manual's commands, with none of the settings that the presets add."""
    build, prefix = tmp_path / "build", tmp_path / "prefix"
    output_of("cmake", "-S", ROOT, "-B", build, f"-DGGML_SOURCE_DIR={GGML_SOURCE}", *QUICK)
    output_of("cmake", "--build", build)
    output_of("cmake", "--install", build, "--prefix", prefix)
    assert not (build / "ggml-headers").exists()
    command: list[str | Path] = [STOCK_BIN / "llama-completion", "-m", text_model("Q4_0")]
    command += ["-p", "1, 2, 3, 4, 5,", *"-n 6 -c 256 --temp 0 -no-cnv --no-warmup".split()]
    result = run_copy(prefix / "bin" / "hexloom", "exec", "--", *command)
    assert "the program gets LOOM0" in result.stderr
    assert "5, 6, 7" in result.stdout, result.stderr[-2000:]


def with_prefix(text: str) -> str:
    """As llama.rn renames its ggml."""
    return re.sub(r"GG(ML|UF)_", r"LM_\g<0>", re.sub(r"gg(ml|uf)_", r"lm_\g<0>", text))


@pytest.mark.long
def test_one_setting_serves_a_ggml_whose_symbols_have_a_prefix(tmp_path: Path) -> None:
    build, app = tmp_path / "build", tmp_path / "app"
    output_of("cmake", "-S", ROOT, "-B", build, "-DHEXLOOM_GGML_PREFIX=lm_", *QUICK)
    output_of("cmake", "--build", build)

    app.mkdir()
    sources = [*GGML_SOURCE.glob("include/*.h"), *GGML_SOURCE.glob("src/*.[ch]*")]
    copies = {app / file.name: file for file in [*sources, ROOT / "examples/static/main.c"]}
    (app / "ggml-cpu").mkdir()
    copies |= {app / "ggml-cpu" / file.name: file for file in GGML_SOURCE.glob("src/ggml-cpu/*.h")}
    for copy, file in copies.items():
        copy.write_text(with_prefix(file.read_text()))
    (app / "ggml-version.h").touch()
    flags = ["-w", "-D_GNU_SOURCE", '-DLM_GGML_VERSION="unknown"', '-DLM_GGML_COMMIT="unknown"']
    command: list[str | Path] = ["clang-19", *flags, "-I", ROOT / "include", "-I", app]
    command += [*app.glob("*.c*")]
    output_of(*command, build / "libhexloom.a", "-lstdc++", "-lm", "-o", app / "example")
    assert output_of(app / "example") == "LOOM0 gives 321 and 654\n"
