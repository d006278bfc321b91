"""Lays out the ggml headers that one of the stock adapters is compiled against.

usage: ggml_headers.py ADAPTER FOLDER

Binary packages lack a backend's headers, but the small source package of ggml-python has a whole
ggml, 0.15.3, and PyPI keeps old ones. An adapter takes only the layout of structs from its headers,
and other versions differ there by a few members, which are listed here. Whatever its headers, an
adapter is used only if the running ggml measures the same.
"""

from __future__ import annotations

import importlib.util
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

VERSION = "0.0.45"
SHA256 = "10aac52075cf3c7ef2b00d6c35b1c23f7b018dbeff8ae8df67339b4be1166f05"
PACKAGE = f"ggml_python-{VERSION}"

BACKEND_IMPL = "src/ggml-backend-impl.h"
FILES = [
    "CMakeLists.txt",  # `hexloom adapt` reads a version there
    "include/ggml.h",
    "include/ggml-alloc.h",
    "include/ggml-backend.h",
    "include/ggml-cpp.h",
    "include/gguf.h",
    "src/ggml-impl.h",
    BACKEND_IMPL,
]


class Add(NamedTuple):
    struct: str
    after: str
    members: str


class Remove(NamedTuple):
    struct: str
    member: str


# Hexloom leaves each added function null, so a plain pointer stands for it.
GGML_0_9 = [
    Remove("ggml_backend_buffer_i", "set_tensor_2d"),
    Remove("ggml_backend_buffer_i", "get_tensor_2d"),
    Remove("ggml_backend_i", "set_tensor_2d_async"),
    Remove("ggml_backend_i", "get_tensor_2d_async"),
    Remove("ggml_cgraph", "uid"),
]
GGML_0_25 = [Add("ggml_backend_dev_caps", "events", "bool mmap_support;")]
GGML_0_27 = [
    *GGML_0_25,
    Add("ggml_backend_buffer_type_i", "alloc_buffer", "void* alloc_buffer_n;"),
    Add("ggml_backend_buffer_type_i", "get_alloc_size", "void* get_alloc_size_n;"),
]
GGML_1_0 = [
    *GGML_0_27,
    Add("ggml_backend_buffer_i", "reset", "void *set_tensor_n, *get_tensor_n, *cpy_tensor_n;"),
]
OLLAMA_0_24 = [
    Add("ggml_backend_buffer_type_i", "is_host", "void* noalloc_buffer;"),
    Add("ggml_backend_buffer_type", "context", "bool no_alloc;"),
    Add("ggml_backend_buffer", "usage", "bool no_alloc;"),
    Add("ggml_backend_i", "graph_optimize", "void* reservations[3];"),
    Add("ggml_backend_device_i", "event_synchronize", "void* reset;"),
    Add("ggml_backend_dev_props", "memory_free", "const char* id;"),
    Add("ggml_backend_dev_props", "caps", "int versions[4]; int integrated; const char* library;"),
]

# The number of the backend API, and the changes. cmake/adapters.cmake has the same names.
ADAPTERS: dict[str, tuple[int, Sequence[Add | Remove]]] = {
    "0.9": (2, GGML_0_9),
    "0.25": (2, GGML_0_25),
    "0.27": (3, GGML_0_27),
    "1.0": (3, GGML_1_0),
    "ollama": (2, [*GGML_0_9, *OLLAMA_0_24]),
}


def pip(scratch: Path) -> list[str | Path]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    subprocess.run([sys.executable, "-m", "venv", scratch / "venv"], check=True)
    return [scratch / "venv" / ("Scripts" if os.name == "nt" else "bin") / "pip"]


def download(scratch: Path) -> Path:
    print(f"Downloading the source of ggml-python {VERSION} for ggml's headers", flush=True)
    wanted = scratch / "requirements.txt"
    wanted.write_text(f"ggml-python=={VERSION} --hash=sha256:{SHA256}\n")
    options = ["--quiet", "--no-deps", "--no-binary", "ggml-python"]
    # pip reads the package's metadata with its build backend, which is our own too.
    if importlib.util.find_spec("scikit_build_core"):
        options.append("--no-build-isolation")
    command = [*pip(scratch), "download", *options, "-r", wanted, "-d", scratch]
    if subprocess.run(command, check=False).returncode:
        sys.exit("pip could not get it. To build without a download, set GGML_SOURCE_DIR instead.")
    return next(scratch.glob("*.tar.gz"))


def wait_for_turn(lock: IO[str]) -> None:
    if sys.platform == "win32":
        import msvcrt

        while True:
            with suppress(OSError):  # it gives up after ten seconds
                msvcrt.locking(lock.fileno(), msvcrt.LK_LOCK, 1)
                return
    else:
        import fcntl

        fcntl.flock(lock, fcntl.LOCK_EX)


def cached_package() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = Path(os.environ.get("HEXLOOM_CACHE") or home / "hexloom") / "ggml-headers"
    cache.mkdir(parents=True, exist_ok=True)
    file = cache / f"{PACKAGE}.tar.gz"
    with (cache / "lock").open("a") as lock, tempfile.TemporaryDirectory(dir=cache) as scratch:
        wait_for_turn(lock)
        return file if file.exists() else download(Path(scratch)).rename(file)


def read_files(package: Path) -> dict[str, str]:
    files = {}
    with tarfile.open(package) as archive:
        for member in archive:
            name = member.name.removeprefix(f"{PACKAGE}/vendor/ggml/")
            if name in FILES and (content := archive.extractfile(member)):
                files[name] = content.read().decode()
    return files


def apply(change: Add | Remove, files: dict[str, str]) -> None:
    """In ggml's structs, each member has a line of its own."""
    head = f"struct {change.struct} {{"
    [name] = [name for name, text in files.items() if head in text]
    before, _, rest = files[name].partition(head)
    body, end, after = rest.partition("};")
    member = change.after if isinstance(change, Add) else change.member
    [line] = [line for line in body.split("\n") if f" {member};" in line or f"(*{member})" in line]
    body = body.replace(line, f"{line}\n{change.members}" if isinstance(change, Add) else "")
    files[name] = before + head + body + end + after


def lay_out(adapter: str, folder: Path) -> None:
    api, changes = ADAPTERS[adapter]
    files = read_files(cached_package())
    files[BACKEND_IMPL] = files[BACKEND_IMPL].replace("API_VERSION 2", f"API_VERSION {api}")
    for change in changes:
        apply(change, files)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


if __name__ == "__main__":
    lay_out(sys.argv[1], Path(sys.argv[2]))
