"""Reads the device libraries for what a chip's loader and the kernels' speed ask of them."""

import re
import subprocess
from functools import cache
from pathlib import Path

import pytest

from bench.hexagon_code import (
    Function,
    Packet,
    count,
    disassemble,
    silicon_library,
    vector_stack_accesses,
)
from bench.packets import packets_per_tile
from bench.stock import ROOT

LIBRARIES = ["v68", "v69", "v73", "scalar"]
SOURCES = ROOT / "src" / "targets" / "hexagon" / "device"
IEEE_VECTOR_FLOAT = r"\.[sh]f \+?= v(?:add|sub|d?mpy|abs)\(|\bv(?:cvt|fmv|fneg|fmin|fmax)\("
MATMUL_OR_ATTENTION = (
    r"multiply|gem[mv]_span<|_kernel<.*Q[1248]_[01]>|_attention|NarrowTask|WideTask"
)

code_of = cache(lambda version: disassemble(silicon_library(version)))


def readelf(version: str, option: str) -> str:
    command = ["llvm-readelf-19", "--wide", option, str(silicon_library(version))]
    return subprocess.check_output(command, text=True)


def is_product(loop: list[Packet]) -> bool:
    """A loop of dot products, or a counted one that multiplies floats and chooses nothing."""
    floats = count(loop, r"qf32 = vmpy\(") and count(loop, "endloop") and not count(loop, "vmux")
    return bool(floats or count(loop, r"vrmpy\("))


def spilling(functions: list[Function]) -> list[str]:
    return [
        function.name
        for function in functions
        for loop in function.inner_loops()
        if is_product(loop) and vector_stack_accesses(loop)
    ]


@pytest.mark.parametrize("version", LIBRARIES)
def test_there_are_two_segments_on_pages_of_their_own(version: str) -> None:
    loads = re.findall(r"LOAD +(\S+) (\S+) \S+ \S+ \S+ (.{3}) 0x1000\b", readelf(version, "-l"))
    assert [flags for _, _, flags in loads] == ["R E", "RW "]
    assert all(
        int(offset, 16) % 4096 == int(address, 16) % 4096 == 0 for offset, address, _ in loads
    )
    tags = set(re.findall(r"\((\w+)\)", readelf(version, "-d")))
    assert "HASH" in tags
    assert not tags & {"GNU_HASH", "NEEDED", "TEXTREL", "INIT", "INIT_ARRAY"}


@pytest.mark.parametrize("version", LIBRARIES)
def test_imports_are_weak_services_and_the_export_is_the_entry_point(version: str) -> None:
    symbols = re.findall(r"(GLOBAL|WEAK) +\w+ +(\w+) (\w+)", readelf(version, "--dyn-syms"))
    imports = [(binding, name) for binding, section, name in symbols if section == "UND"]
    assert imports
    for binding, name in imports:
        assert binding == "WEAK", name
        assert name.startswith(("qurt_", "HAP_", "compute_resource_"))
    exports = [name for _, section, name in symbols if section != "UND"]
    assert any(name.endswith("_skel_handle_invoke") for name in exports), exports


@pytest.mark.parametrize("version", LIBRARIES)
def test_stack_frames_fit_a_workers_stack(version: str) -> None:
    size = re.search(r"worker_stack_bytes = (\d+) << 10", (SOURCES / "workers.h").read_text())
    assert size
    functions = {function.packets[0].address: function for function in code_of(version)}

    @cache
    def depth(address: int) -> int:
        function = functions[address]
        called = {to for _, to in function.addresses(r"(?:call|jump) ")} & functions.keys()
        return function.frame_bytes() + max(map(depth, called - {address}), default=0)

    # Calls through pointers (a kernel, its row sink, a platform service) join at most four chains.
    assert 0 < 4 * max(map(depth, functions)) <= int(size[1]) * 1024


@pytest.mark.parametrize("version", LIBRARIES)
def test_vector_floats_are_qfloats(version: str) -> None:
    functions = code_of(version)
    assert [each.name for each in functions if count(each.packets, IEEE_VECTOR_FLOAT)] == []
    assert any(count(each.packets, r"\.qf32") for each in functions) == (version != "scalar")


def test_no_inner_loop_of_a_product_spills_a_vector() -> None:
    functions = [each for each in code_of("v73") if re.search(MATMUL_OR_ATTENTION, each.name)]
    assert sum(is_product(loop) for each in functions for loop in each.inner_loops()) > 30
    assert spilling(functions) == []


def test_a_q4_0_tile_takes_at_most_ten_packets() -> None:
    packets = packets_per_tile(code_of("v73"))
    assert len(packets) == 15
    assert packets["Q4_0"] <= 10


def test_the_inspection_finds_faults_that_are_planted(tmp_path: Path) -> None:
    (tmp_path / "faulty.s").write_text("""
        faulty: allocframe(#4096)
                loop0(.Ltop, r0)
        .Ltop:  r2 = add(r29, #2048)
                v0 = vmem(r2 + #0)
                v1.sf = vadd(v0.sf, v0.sf)
                { v2.w += vrmpy(v0.ub, r1.b); nop }:endloop0
                dealloc_return
    """)
    flags = ["--target=hexagon", "-mv73", "-mhvx", "-mhvx-ieee-fp"]
    subprocess.run(["clang-19", *flags, "-c", "faulty.s"], cwd=tmp_path, check=True)
    (function,) = disassemble(tmp_path / "faulty.o")
    assert function.frame_bytes() == 4096
    assert count(function.packets, IEEE_VECTOR_FLOAT) == 1
    assert spilling([function]) == ["faulty"]
