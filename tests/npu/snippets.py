"""Builds small Hexagon programs, and runs them on the executor or under qemu."""

import subprocess
from pathlib import Path

from bench.stock import STOCK_BIN, environment
from tests.e2e.phone import EXECUTOR

_LIBRARY = "-shared -Bsymbolic --hash-style=sysv -z max-page-size=4096 -z norelro --no-rosegment"
_LIBRARY += " -z separate-loadable-segments"
# Reads its input, gives it to `body`, and prints it.
_LINUX_PROGRAM = """
    .globl _start
    _start: r16 = ##data
    1: {{ r0 = #0; r1 = r16; r2 = ##{size} }}
       r6 = #63
       trap0(#1)
       r16 = add(r16, r0)
       if (r0 != #0) jump:t 1b
       r0 = ##data
       call body
       {{ r0 = #1; r1 = ##data }}
       {{ r2 = ##{size}; r6 = #64 }}
       trap0(#1)
       {{ r0 = #0; r6 = #94 }}
       trap0(#1)
    .comm data, 2 * {size}, 128
"""


def _assemble(source: str, folder: Path) -> Path:
    (folder / "snippet.s").write_text(source + "\n")
    flags = ["--target=hexagon", "-mv73", "-mhvx", "-mhvx-qfloat", "-c", "snippet.s"]
    subprocess.run(["clang-19", *flags], cwd=folder, check=True)
    return folder / "snippet.o"


def call(
    compiled: Path, data: bytes, version: int = 73, **settings: str
) -> subprocess.CompletedProcess[bytes]:
    """Links an object whose function `run` gets the address of the data, and outputs the data."""
    library = compiled.with_suffix(".so")
    subprocess.run(["ld.lld-19", *_LIBRARY.split(), compiled, "-o", library], check=True)
    command = [str(EXECUTOR), "call", str(version), str(library), "run"]
    variables = environment(plugin=False, **settings)
    return subprocess.run(command, input=data, env=variables, capture_output=True)


def on_executor(
    body: str, data: bytes, folder: Path, version: int = 73, vector_unit: bool = True
) -> subprocess.CompletedProcess[bytes]:
    """The body has the address of the data in r0. Branching to r31 ends it."""
    lock = "{ r16 = r0; r17 = r31; r0 = #1 }\ncall qurt_hvx_lock\n{ r0 = r16; r31 = r17 }"
    source = f".globl run\nrun: {lock if vector_unit else ''}\n{body}\njumpr r31"
    return call(_assemble(source, folder), data, version)


def under_qemu(body: str, data: bytes, folder: Path) -> bytes:
    source = _LINUX_PROGRAM.format(size=len(data)) + f"body: {body}\njumpr r31"
    program, given, printed = folder / "program", folder / "input", folder / "output"
    subprocess.run(["ld.lld-19", _assemble(source, folder), "-o", program], check=True)
    given.write_bytes(data)
    with given.open("rb") as source_file, printed.open("wb") as out:
        subprocess.run(
            [STOCK_BIN / "qemu-hexagon", program], stdin=source_file, stdout=out, check=True
        )
    return printed.read_bytes()
