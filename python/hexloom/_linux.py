"""What the module needs of Linux. _windows.py has the same names."""

import ctypes
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import copyfile

assert sys.platform != "win32"  # so that mypy reads the rest only for its own system

_copies: list[tempfile.TemporaryDirectory[str]] = []


def loaded_libraries() -> Iterator[ctypes.CDLL]:
    lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    mappings = [line.split(maxsplit=5) for line in lines]
    for file in dict.fromkeys(row[5] for row in mappings if len(row) == 6 and "x" in row[1]):
        with suppress(OSError):
            yield ctypes.CDLL(file, os.RTLD_NOLOAD)


def holder_of(symbol: str, library: ctypes.CDLL) -> ctypes.CDLL:
    """A handle that reaches a symbol of a library, or of one that it needs."""
    return library


def copy_of(plugin: Path, number: int) -> Path:
    """Another file, with the plug-in's neighbours beside it."""
    _copies.append(tempfile.TemporaryDirectory(prefix=f"hexloom-{number}-"))
    folder = Path(_copies[-1].name)
    for file in set(plugin.parent.iterdir()) - {plugin}:
        (folder / file.name).symlink_to(file)
    return Path(copyfile(plugin, folder / plugin.name))


def name_for_ggml(plugin: Path) -> bytes:
    return os.fsencode(plugin)


@contextmanager
def mailbox() -> Iterator[tuple[str, Callable[[], bytes]]]:
    """Its name, and a function that gives what has come without waiting."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as receiver:

        def receive() -> bytes:
            with suppress(BlockingIOError):
                return receiver.recv(65536)
            return b""

        receiver.bind("")
        yield receiver.getsockname()[1:].decode(), receive


def become(program: Path, arguments: list[str]) -> None:
    # Python ignores these, and a program that it becomes would too.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [program.name, *arguments])
