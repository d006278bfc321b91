"""What the module needs of Windows. _linux.py has the same names, and says what they are for."""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, sizeof
from ctypes.wintypes import DWORD, HANDLE
from pathlib import Path
from shutil import copy2
from zlib import crc32

assert sys.platform == "win32"  # so that mypy reads the rest only for its own system

_kernel32 = ctypes.WinDLL("kernel32")
_kernel32.GetModuleHandleA.restype = HANDLE
_kernel32.CreateNamedPipeW.restype = HANDLE

_MAILBOX_BYTES = 65536


def _library_at(module: int) -> ctypes.CDLL:
    name = ctypes.create_unicode_buffer(32768)
    _kernel32.GetModuleFileNameW(HANDLE(module), name, len(name))
    return ctypes.CDLL(name.value, handle=module)


def loaded_libraries() -> Iterator[ctypes.CDLL]:
    modules, needed = (HANDLE * 4096)(), DWORD()
    _kernel32.K32EnumProcessModules(HANDLE(-1), modules, sizeof(modules), byref(needed))
    return map(_library_at, modules[: needed.value // sizeof(HANDLE)])


def holder_of(symbol: str, library: ctypes.CDLL) -> ctypes.CDLL:
    """A handle reaches only its own module, so this reads the table of the DLLs that it imports."""

    def word_at(offset: int) -> int:
        return DWORD.from_address(library._handle + offset).value

    headers_at, imports_at, name_at, entry_bytes = 0x3C, 144, 12, 20
    entry = word_at(word_at(headers_at) + imports_at)
    while not hasattr(library, symbol) and entry and (name := word_at(entry + name_at)):
        module = _kernel32.GetModuleHandleA(ctypes.string_at(library._handle + name))
        if module and hasattr(needed := _library_at(module), symbol):
            return needed
        entry += entry_bytes
    return library


def copy_of(plugin: Path, number: int) -> Path:
    """A loaded DLL cannot be deleted, so the user's processes keep their copies and share them."""
    status = plugin.stat()
    version = crc32(os.fsencode(f"{plugin} {status.st_size} {status.st_mtime_ns}"))
    folder = Path(tempfile.gettempdir()) / f"hexloom-{version:08x}"
    folder.mkdir(exist_ok=True)
    copy = folder / f"{plugin.stem}-{number}.dll"
    for_npu = [*plugin.parent.glob("*_skel.so"), *plugin.parent.glob("*.cat")]
    for source, target in [(plugin, copy), *((file, folder / file.name) for file in for_npu)]:
        if not target.exists() or target.stat().st_mtime != source.stat().st_mtime:
            partial = Path(copy2(source, f"{target}.{os.getpid()}"))
            with suppress(PermissionError):  # another process was quicker, and uses it
                partial.replace(target)
            partial.unlink(missing_ok=True)
    return copy


def name_for_ggml(plugin: Path) -> bytes:
    """ggml reads a path in the code page, which lacks most letters. A loaded DLL needs no path."""
    if str(plugin).isascii():
        return os.fsencode(plugin)
    ctypes.CDLL(str(plugin))
    return os.fsencode(plugin.name)


@contextmanager
def mailbox() -> Iterator[tuple[str, Callable[[], bytes]]]:
    name = f"hexloom-python-{os.getpid()}"
    inbound_and_new, only_local = 0x80001, 0x8
    pipe = HANDLE(
        _kernel32.CreateNamedPipeW(
            rf"\\.\pipe\{name}", inbound_and_new, only_local, 1, 0, _MAILBOX_BYTES, 0, None
        )
    )

    def receive() -> bytes:
        message, count = ctypes.create_string_buffer(_MAILBOX_BYTES), DWORD()
        _kernel32.PeekNamedPipe(pipe, message, _MAILBOX_BYTES, byref(count), None, None)
        return message.raw[: count.value]

    try:
        yield name, receive
    finally:
        _kernel32.CloseHandle(pipe)


def become(program: Path, arguments: list[str]) -> None:
    # The console sends Ctrl-C to both, and it is the program's.
    for number in (signal.SIGINT, signal.SIGBREAK):
        signal.signal(number, lambda *_: None)
    code = subprocess.call([program.with_suffix(".exe"), *arguments])
    sys.exit(ctypes.c_int32(code).value)
