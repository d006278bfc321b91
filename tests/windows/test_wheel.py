"""The x64 wheel of dist/ in conda-forge's Python for Windows, under Wine.

`scripts/test-windows --long` runs this.
"""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from bench.stock import ROOT, environment, model_file
from tests.programs.transcribe import TRANSCRIBE

CACHE = Path(os.environ["HEXLOOM_CACHE"]) / "windows"
SENTENCE = "The weather is very nice today and the children play in the garden."


def in_wine(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def install(folder: Path, *packages: str | Path) -> Path:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"]
    machine = ["--platform=win_amd64", "--python-version=3.11", f"--target={folder}"]
    subprocess.run([*pip, *machine, *packages], check=True)
    return folder


class Windows:
    """Hexloom is installed in a folder whose name no code page holds."""

    def __init__(self, folder: Path) -> None:
        self.python = CACHE / "python" / "python.exe"
        if not self.python.exists():
            create = ["micromamba", "create", "-qy", "-c", "conda-forge", "--platform", "win-64"]
            subprocess.run([*create, "-p", self.python.parent, "python=3.11"], check=True)
        self.bindings = CACHE / "bindings"
        if not self.bindings.exists():  # numpy 2 calls functions that Wine 8 lacks
            install(self.bindings, "pywhispercpp==1.5.1", "numpy<2")
        [wheel] = (ROOT / "dist").glob("hexloom-*-win_amd64.whl")
        self.site = install(folder / "Zoë 模型", wheel)
        self.modules = self.site / "hexloom" / "lib" / "hexloom"

    def run(self, *words: str, code: int = 0, **settings: str) -> subprocess.CompletedProcess[str]:
        path = f"{in_wine(self.site)};{in_wine(self.bindings)}"
        result = subprocess.run(
            [os.environ["WINE"], self.python, *words],
            env=environment(plugin=False, PYTHONPATH=path, PYTHONUTF8="1", **settings),
            input="",
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        assert result.returncode == code, result.stdout[-2000:] + result.stderr[-4000:]
        return result

    def tool(self, *words: str, code: int = 0, **settings: str) -> subprocess.CompletedProcess[str]:
        return self.run("-m", "hexloom", *words, code=code, **settings)


@pytest.fixture(scope="module")
def windows(tmp_path_factory: pytest.TempPathFactory) -> Windows:
    return Windows(tmp_path_factory.mktemp("wheel"))


def test_whisper_transcribes_as_its_cpu_backend_does(windows: Windows, tmp_path: Path) -> None:
    speech, trace = tmp_path / "speech.wav", in_wine(tmp_path / "след.json")
    subprocess.run(["espeak-ng", "-s", "140", "-w", speech, SENTENCE], check=True)
    program = ["-c", TRANSCRIBE, in_wine(model_file("whisper-tiny", "F16")), in_wine(speech)]
    python = in_wine(windows.python)
    ours = windows.tool("exec", "--", python, *program, HEXLOOM_VERBOSE="1", HEXLOOM_TRACE=trace)
    assert "the program gets LOOM0" in ours.stderr
    assert len(re.findall(r"LOOM0 stage \d+ .*MUL_MAT", ours.stderr)) > 1
    assert "of this graph's ops to the CPU" not in ours.stderr
    assert "never loaded" not in ours.stderr
    assert "children" in ours.stdout
    assert ours.stdout == windows.run(*program).stdout
    assert "MUL_MAT" in windows.tool("report", trace).stdout


def test_load_gives_the_devices_or_the_reason(windows: Windows) -> None:
    code = "import hexloom; print(hexloom.load())"
    assert windows.run("-c", code).stdout == "['LOOM0']\n"
    refused = windows.run("-c", code, code=1, HEXLOOM_TARGET="hexagon").stderr
    assert re.search("LoadError: .*there is no service qcnspmcdm", refused)


def test_a_second_ggml_gets_a_copy_of_the_plug_in(windows: Windows, tmp_path: Path) -> None:
    [ggml] = windows.bindings.glob("ggml-[0-9]*.dll")
    second = in_wine(Path(shutil.copy(ggml, tmp_path / "second.dll")))
    code = """import ctypes, sys, hexloom, _pywhispercpp
second = ctypes.CDLL(sys.argv[1])
print(hexloom.load(), second.ggml_backend_reg_count())
print(ctypes.windll.kernel32.GetModuleHandleW("ggml-hexloom-1.dll") != 0)"""
    assert windows.run("-c", code, second).stdout == "['LOOM0'] 2\nTrue\n"


def test_exec_passes_words_and_the_exit_code_and_notices_no_load(windows: Windows) -> None:
    words = ['a "b" \\', "模型 & %PATH%", ""]
    code = "import sys; print(sys.argv[1:]); sys.exit(7)"
    result = windows.tool("exec", "--", in_wine(windows.python), "-c", code, *words, code=7)
    assert result.stdout == f"{words}\n"
    assert "python.exe never loaded the plug-in" in result.stderr
    absent = windows.tool("exec", "--", ".\\absent", code=1).stderr
    assert absent == "hexloom: cannot run .\\absent: there is no such .exe file\n"


def test_doctor_passes_the_processor(windows: Windows) -> None:
    report = windows.tool("doctor").stdout
    assert re.search(r"System: Windows .* x64\n", report)
    assert re.search(r"NPU: none\n\nTarget cpu:\n.*\n  self-test: passed", report)


def test_doctor_names_the_missing_step_of_signing(windows: Windows) -> None:
    (windows.modules / "libhexloom_scalar_skel.so").touch()
    driver = in_wine(Path(os.environ["HEXLOOM_TEST_STAND_IN"]))
    report = windows.tool("doctor", HEXLOOM_FASTRPC_DIR=driver).stdout
    assert "there is no hexloom.cat beside it; make it from hexloom.inf with Inf2Cat" in report


def test_the_inf_lists_each_library_of_the_arm64_zip() -> None:
    [file] = (ROOT / "dist").glob("hexloom-*-windows-arm64.zip")
    with zipfile.ZipFile(file) as archive:
        paths = {Path(name).name: name for name in archive.namelist()}
        inf = archive.read(paths["hexloom.inf"]).decode()
    libraries = sorted(name for name in paths if name.endswith("_skel.so"))
    assert "libhexloom_scalar_skel.so" in libraries
    assert sorted(re.findall(r"(\S+\.so) = 1\r\n", inf)) == libraries
    assert sorted(re.findall(r"(\S+\.so)\r\n", inf)) == libraries
