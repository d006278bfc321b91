"""Has each ggml of this process load the plug-in."""

import ctypes
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hexloom._files import plugin_path
from hexloom._system import system

# Each package that we know, and the module whose import loads its ggml.
BINDINGS = {
    "llama_cpp": "llama_cpp",
    "pywhispercpp": "_pywhispercpp",
    "stable_diffusion_cpp": "stable_diffusion_cpp",
}

_lock = threading.RLock()  # under `hexloom exec`, importing a binding calls load() again
_devices: dict[int, list[str]] = {}  # by the address of a ggml's ggml_backend_load
_plugins: dict[int, Path] = {}


class LoadError(RuntimeError):
    """Hexloom offers no device. The message says why."""


def load() -> list[str]:
    """Registers the backend, and gives the names of its devices, such as ["LOOM0"].

    Call it before loading a model. It serves each ggml that the process has; if there is none yet,
    it imports the bindings that are installed. A further call serves any that have come since.
    """
    with _lock:
        for package, module in BINDINGS.items():
            if package in sys.modules:
                importlib.import_module(module)
        if not _loaded_ggmls():
            for package, module in BINDINGS.items():
                if importlib.util.find_spec(package):
                    importlib.import_module(module)
        ggmls = _loaded_ggmls()
        if not ggmls:
            raise LoadError(
                "this process has no ggml that can load a plug-in; install llama-cpp-python, "
                "pywhispercpp or stable-diffusion-cpp-python"
            )
        failures = []
        for address, ggml in ggmls.items():
            try:
                if address not in _devices:
                    _devices[address] = _register(ggml, _plugin_for(address))
            except LoadError as failure:
                failures.append(f"{Path(ggml._name).name}: {failure}")
        if failures:
            raise LoadError("; ".join(failures))
        return list(dict.fromkeys(name for names in _devices.values() for name in names))


def _loaded_ggmls() -> dict[int, ctypes.CDLL]:
    """Packagers rename the libraries, or link ggml into their own. So they are told by a symbol."""
    found: dict[int, ctypes.CDLL] = {}
    for library in system.loaded_libraries():
        with suppress(AttributeError):
            address = ctypes.cast(library.ggml_backend_load, ctypes.c_void_p).value
            found.setdefault(address or 0, library)
    return found


def _plugin_for(address: int) -> Path:
    """One loaded file serves one ggml, so each further ggml gets a copy."""
    if address not in _plugins:
        plugin = plugin_path()
        if not plugin.is_file():
            raise LoadError(f"{plugin} is missing")
        _plugins[address] = system.copy_of(plugin, len(_plugins)) if _plugins else plugin
    return _plugins[address]


@contextmanager
def _mailbox() -> Iterator[Callable[[], bytes]]:
    """The plug-in says there why it has no device. Under `hexloom exec` it ends the program."""
    with system.mailbox() as (name, receive):
        os.environ.setdefault("HEXLOOM_NOTIFY", name)
        try:
            yield receive
        finally:
            if os.environ["HEXLOOM_NOTIFY"] == name:
                del os.environ["HEXLOOM_NOTIFY"]


def _register(ggml: ctypes.CDLL, plugin: Path) -> list[str]:
    handle, size, text = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p
    base = system.holder_of("ggml_backend_dev_name", ggml)
    by_name = ctypes.CFUNCTYPE(handle, text)(("ggml_backend_reg_by_name", ggml))
    load_file = ctypes.CFUNCTYPE(handle, text)(("ggml_backend_load", ggml))
    load_all = ctypes.CFUNCTYPE(None)(("ggml_backend_load_all", ggml))
    unload = ctypes.CFUNCTYPE(None, handle)(("ggml_backend_unload", ggml))
    registries = ctypes.CFUNCTYPE(size)(("ggml_backend_reg_count", ggml))
    count = ctypes.CFUNCTYPE(size, handle)(("ggml_backend_reg_dev_count", base))
    device = ctypes.CFUNCTYPE(handle, handle, size)(("ggml_backend_reg_dev_get", base))
    name_of = ctypes.CFUNCTYPE(text, handle)(("ggml_backend_dev_name", base))

    # llama.cpp looks for its CPU backend's file only while no backend is registered.
    if registries() == 0:
        load_all()
    try:
        name = system.name_for_ggml(plugin)
        with _mailbox() as receive:
            registry = by_name(b"Hexloom") or load_file(name)
            if registry and count(registry):
                return [name_of(device(registry, i)).decode() for i in range(count(registry))]
            if registry:
                unload(registry)
            if message := receive():
                raise LoadError(message[1:].decode(errors="replace"))
        ctypes.CDLL(str(plugin))
    except OSError as failure:
        raise LoadError(str(failure)) from None
    raise LoadError(f"ggml did not take {plugin}; its log says why")
