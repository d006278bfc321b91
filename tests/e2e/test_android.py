"""What can be checked of Android's packages without the NDK, on the builds for Linux."""

import hashlib
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from bench.stock import BUILD, PLUGIN, ROOT

API = 24
ANDROID = "{http://schemas.android.com/apk/res/android}"
# What glibc's and libstdc++'s headers, or the compiler, call by themselves. Android's do otherwise.
IMPLIED = {
    "__environ",
    "__errno_location",
    "__getauxval",
    "__libc_single_threaded",
    "__libc_start_main",
    "__register_atfork",
    "__tls_get_addr",
    "bcmp",
    "pthread_cond_clockwait",
}


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def libc_imports(file: Path) -> set[str]:
    return set(re.findall(r"(\w+)@GLIBC_", output_of("llvm-nm-19", "-D", "--undefined-only", file)))


def api_levels() -> dict[str, int]:
    rows = re.findall(r"^(\d+) (.*)", (ROOT / "packaging/android/libc.txt").read_text(), re.M)
    return {name: int(level) for level, names in rows for name in names.split()}


def test_android_has_every_libc_function_that_we_call() -> None:
    files = [PLUGIN, BUILD / "aarch64" / PLUGIN.name, BUILD / "hexloom"]
    files += [BUILD / "libhexloom-planner.so", *(BUILD / "preload").glob("*.so")]
    sources = [file.read_text() for file in (ROOT / "src").rglob("*.cpp")]
    sources += [file.read_text() for file in (ROOT / "tools").rglob("*.cpp")]
    called = {name for file in files for name in libc_imports(file)} - IMPLIED
    for branch in re.findall(r"#ifdef __ANDROID__\n(.*?)#e", "".join(sources), re.S):
        called |= set(re.findall(r"(\w+)\(", branch))
    assert {"mmap", "execv", "__system_property_get"} <= called

    levels = api_levels()
    assert called - set(levels) == set(), "packaging/android/libc.txt lacks these"
    for name in (name for name in called if levels[name] > API):
        guard = f"__ANDROID_API__ >= {levels[name]}"
        guarded = [guard in source for source in sources if f"{name}(" in source]
        assert set(guarded) == {True}, f"{name} must be called only if {guard}"


def test_every_build_for_android_is_of_that_level() -> None:
    assert f"\napi={API} " in (ROOT / "scripts/package-android").read_text()
    assert f'"android-{API}"' in (ROOT / "CMakePresets.json").read_text()


def device_libraries() -> dict[str, bytes]:
    libraries = {file.name: file.read_bytes() for file in BUILD.glob("libhexloom_*_skel.so")}
    assert "libhexloom_v73_skel.so" in libraries
    return libraries


def test_the_aar_has_a_prefab_package_and_the_device_libraries(tmp_path: Path) -> None:
    tree, file = tmp_path / "tree", tmp_path / "hexloom.aar"
    output_of("cmake", "--install", BUILD, "--prefix", tree)
    options = ["--version", "1.2.3", "--api", str(API), "--ndk", "28"]
    output_of(sys.executable, ROOT / "scripts/lib/aar.py", tree, file, *options)
    aar = zipfile.Path(file)

    shipped = {each.name: each.read_bytes() for each in (aar / "jni/arm64-v8a").iterdir()}
    assert shipped == device_libraries()
    manifest = ElementTree.fromstring((aar / "AndroidManifest.xml").read_text())
    [fastrpc] = manifest.findall("application/uses-native-library")
    assert fastrpc.attrib == {f"{ANDROID}name": "libcdsprpc.so", f"{ANDROID}required": "false"}
    assert manifest.findall("uses-sdk")[0].get(f"{ANDROID}minSdkVersion") == str(API)

    # Prefab makes the target PACKAGE::MODULE, which the example links.
    package = json.loads((aar / "prefab/prefab.json").read_text())
    [module] = (aar / "prefab/modules").iterdir()
    example = (ROOT / "examples/android/src/main/cpp/CMakeLists.txt").read_text()
    assert f"{package['name']}::{module.name}" in example
    assert "hexloom_register" in (module / "include/hexloom.h").read_text()
    [build] = (module / "libs").iterdir()
    assert json.loads((build / "abi.json").read_text())["static"]
    assert (build / f"lib{module.name}.a").read_bytes() == (BUILD / "libhexloom.a").read_bytes()


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="the archive is made from git's files")
def test_the_termux_recipe_builds_an_archive_with_the_device_libraries(tmp_path: Path) -> None:
    output_of(ROOT / "scripts/package-termux", BUILD, tmp_path)
    [recipe] = tmp_path.glob("*-termux-build.sh")
    [archive] = tmp_path.glob("*-source.tar.gz")
    assert not re.findall(r"@[A-Z0-9]+@", recipe.read_text())
    script = """LD=ld OBJCOPY=objcopy TERMUX_PREFIX=/usr TERMUX_PKG_SRCDIR=source
source "$0" && termux_step_pre_configure
echo "$TERMUX_PKG_SRCURL"; echo "$TERMUX_PKG_SHA256"; echo "$TERMUX_PKG_EXTRA_CONFIGURE_ARGS"
"""
    url, checksum, arguments = output_of("bash", "-euc", script, recipe).splitlines()
    assert url.endswith(f"/{archive.name}")
    assert checksum == hashlib.sha256(archive.read_bytes()).hexdigest()

    output_of("tar", "-xf", archive, "-C", tmp_path)
    [folder] = (each for each in tmp_path.iterdir() if each.is_dir())
    settings = dict(re.findall(r"-D(\w+)=(\S+)", arguments))
    ready_built = folder / Path(settings["HEXLOOM_DEVICE_DIR"]).relative_to("source")
    assert {file.name: file.read_bytes() for file in ready_built.iterdir()} == device_libraries()
    assert settings["HEXLOOM_HEXAGON"] == "OFF"
    cache = (BUILD / "CMakeCache.txt").read_text()
    assert [name for name in settings if f"\n{name}:" not in cache] == []
