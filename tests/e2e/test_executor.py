"""The executor means what Hexagon means, and is as strict as a chip."""

import random
import re
import shlex
import struct
import subprocess
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from numpy.typing import NDArray

from bench.stock import BUILD, ROOT
from tests.e2e.phone import EXECUTOR
from tests.npu.snippets import call, on_executor, under_qemu
from tests.npu.suite import Subject, version_of

VECTOR = 128
TRIALS = 32
REGISTER = re.compile(r"\b([rpvq])(\d+)(?::(\d+))?")
# Those that qemu lacks, that need memory or a packet, or that name the harness's registers.
NOT_COMPARED = re.compile(r"mem|\.qf|\.[sh]f|\.new|0x|pc|\bc\d|dm|upmu|\b[rv](?:28|29|3[01])\b")
# The executor's first guess at a reciprocal is not the chip's to the bit, but the quotient is.
DIVISION = """r4,p0 = sfrecipa(r1,r2); r3 = sffixupd(r1,r2); r1 = sffixupn(r1,r2); r2 = r1
    r5 = ##0x3f800000; r6 = r5; r5 -= sfmpy(r3,r4):lib; r4 += sfmpy(r5,r4):lib
    r6 -= sfmpy(r3,r4):lib; r7 = and(r1,##0x80000000); r7 += sfmpy(r1,r4):lib
    r4 += sfmpy(r6,r4):lib; r2 -= sfmpy(r7,r3):lib; r7 += sfmpy(r2,r4):lib
    r1 -= sfmpy(r7,r3):lib; r7 += sfmpy(r1,r4,p0):scale
    r1 = #0; r2 = #0; r4 = #0; r5 = #0; r6 = #0"""


def shipped_instructions() -> list[str]:
    """Up to three of each form that sets registers from registers."""
    forms = defaultdict(set)
    for library in ("scalar", "v68", "v73", "v79"):
        command = [str(EXECUTOR), "read", str(version_of(library)), str(Subject(library).file)]
        listing = subprocess.check_output(command, text=True)
        for instruction in set(re.findall(r"\t([^\t\n]* [-+&|^]?= [^\t\n]*)", listing)):
            if not NOT_COMPARED.search(instruction):
                form = REGISTER.sub(lambda found: found[1] * (1 + bool(found[3])), instruction)
                forms[re.sub(r"#+-?\d+", "#", form)].add(instruction)
    choose = random.Random(1)
    return [
        instruction
        for _, members in sorted(forms.items())
        for instruction in choose.sample(sorted(members), min(3, len(members)))
    ]


def registers_of(instruction: str) -> list[str]:
    named = REGISTER.findall(instruction)
    return sorted({file + number for file, *numbers in named for number in numbers if number})


def trial_loop(instruction: str) -> str:
    """Each register is loaded from a vector's worth of the data, and stored there again."""
    loads = {"r": "{0} = memw(r28+#{2})", "v": "{0} = vmem(r28+#{1})"}
    loads["p"] = "r30 = memw(r28+#{2})\n{0} = r30"
    loads["q"] = "r30 = ##0x01010101\nv31 = vmem(r28+#{1})\n{0} = vand(v31,r30)"
    stores = {"r": "memw(r28+#{2}) = {0}", "v": "vmem(r28+#{1}) = {0}"}
    stores["p"] = "r30 = {0}\nmemw(r28+#{2}) = r30"
    stores["q"] = "r30 = #-1\nv31 = vand({0},r30)\nvmem(r28+#{1}) = v31"
    names = registers_of(instruction)
    before, after = (
        [lines[name[0]].format(name, i, i * VECTOR) for i, name in enumerate(names)]
        for lines in (loads, stores)
    )
    step = f"{{ r28 = add(r28,#{len(names) * VECTOR}); nop }}:endloop0"
    return "\n".join([f"loop0(1f,#{TRIALS})", "1:", *before, instruction, *after, step])


def hard_words(vectors: int) -> NDArray[np.uint32]:
    """Any bits, small numbers, and the ends of each type's range."""
    generator = np.random.default_rng(1)
    ends = [0, 1, 2**32 - 1, 2**31, 2**31 - 1, 0x8000_8000, 0x7FFF_7FFF, 0x8080_8080, 0x7F80_0000]
    ends += [0xFF80_0000, 0x3F80_0000, 0x0080_0000, 0x7F7F_FFFF, 0x7F7F_7F7F]
    shape = (vectors, VECTOR // 4)
    kinds = [
        generator.integers(0, 2**32, shape),
        generator.integers(-70, 140, shape),
        generator.choice(ends, shape),
    ]
    return np.choose(generator.integers(0, 3, shape), kinds).astype(np.uint32)


def test_a_scaled_sum_is_rounded_only_once(tmp_path: Path) -> None:
    # Half of 113 least subnormals is a tie, which a far smaller product breaks.
    steps = "r1 = #1; r2 = #113; p0 = r3; r2 += sfmpy(r1,r1,p0):scale; memw(r0) = r2"
    ran = on_executor(f"r3 = #-1; {steps}", bytes(VECTOR), tmp_path)
    assert ran.stdout[0] == 57, ran.stderr


def test_each_instruction_that_qemu_has_gives_qemus_result(tmp_path: Path) -> None:
    instructions = [DIVISION if "sfrecipa" in each else each for each in shipped_instructions()]
    assert len(instructions) > 500
    owners = [each for each in instructions for _ in range(TRIALS * len(registers_of(each)))]
    data = hard_words(len(owners)).tobytes()
    body = "\n".join(["r28 = r0", *map(trial_loop, instructions)])
    ours = on_executor(body, data, tmp_path)
    assert ours.returncode == 0, ours.stderr
    ran, expected = (
        np.frombuffer(each, np.uint8).reshape(-1, VECTOR)
        for each in (ours.stdout, under_qemu(body, data, tmp_path))
    )
    assert ours.stdout != data
    assert {owners[i] for i in np.flatnonzero((ran != expected).any(axis=1))} == set()


@pytest.mark.parametrize(
    "packet",
    [
        "{ r1 = r2; r2 = r3; r3 = r1 }",
        "{ v1 = v2; v2 = v1 }",
        "{ v3:2 = vshuff(v1,v2,r1); v1.w = vadd(v3.w,v2.w) }",
        "{ p0 = cmp.eq(r1,r1); if (p0.new) r2 = r1; if (!p0.new) r3 = r1; r1 = mux(p0,#1,#2) }",
        "{ p0 = cmp.eq(r1,r1); p0 = cmp.eq(r1,r2) }\nr3 = p0",
        "{ r1 = add(r1,r2); r2 = r1; memw(r0+#12) = r1.new }",
        "{ r1 = memw(r0+#12); memw(r0+#12) = r2 }",
        "{ v1.cur = vmem(r0+#3); v2 = v1 }",
        "{ v1.tmp = vmem(r0+#3); v2.w = vadd(v1.w,v2.w) }",
        "{ v1.w = vadd(v1.w,v2.w); v2 = v1; vmem(r0+#4) = v1.new }",
        "{ if (!p0) jump 1f; jump 2f }\n2: r2 = #0\n1: r1 = #0",
        "{ r1 = r2; if (cmp.eq(r1.new,r2)) jump:t 1f }\nr3 = #0\n1:",
        "loop1(1f,#3)\n1: loop0(2f,#2)\n2: { r1 = add(r1,#1); nop; nop }:endloop0:endloop1",
    ],
)
def test_a_packet_reads_in_parallel_and_forwards_new_values(packet: str, tmp_path: Path) -> None:
    loads = [f"r{i} = memw(r0+#{4 * i - 4})\nv{i} = vmem(r0+#{i})" for i in (1, 2, 3)]
    stores = [f"memw(r0+#{4 * i - 4}) = r{i}\nvmem(r0+#{i}) = v{i}" for i in (1, 2, 3)]
    body = "\n".join([*loads, "p0 = cmp.eq(r1,r2)", packet, *stores])
    data = random.Random(1).randbytes(5 * VECTOR)
    assert on_executor(body, data, tmp_path).stdout == under_qemu(body, data, tmp_path) != data


def floats(
    steps: str, a: list[float], b: list[float], folder: Path, version: int
) -> NDArray[np.float32]:
    """From v0 and v1 to v2, in IEEE form."""
    data = np.array([np.resize(each, 32) for each in (a, b)], np.float32).tobytes()
    body = f"v0 = vmem(r0+#0)\nv1 = vmem(r0+#1)\n{steps}\nv2.sf = v2.qf32\nvmem(r0+#0) = v2"
    return np.frombuffer(on_executor(body, data, folder, version).stdout, np.float32)[: len(a)]


MULTIPLY = "v2.qf32 = vmpy(v0.sf,v1.sf)"


def test_up_to_v75_no_product_is_exact_and_nan_is_a_number(tmp_path: Path) -> None:
    products = floats(MULTIPLY, [1, -1, 0, np.nan], [1, 1, 5, 0.25], tmp_path, 75)
    assert list(products[:3]) == [1 + 2**-23, -1 - 2**-23, 0]
    assert products[3] == pytest.approx(1.5 * 2**126)


@pytest.mark.parametrize(("name", "operation"), [("vadd", np.add), ("vmpy", np.multiply)])
def test_from_v79_results_are_ieees(name: str, operation: np.ufunc, tmp_path: Path) -> None:
    generator = np.random.default_rng(1)
    for _ in range(4):
        a, b = generator.normal(size=(2, 32)) * 2.0 ** generator.integers(-20, 20, (2, 32))
        b[:8] = -a[:8] * (1 + 2.0 ** -np.arange(3, 27, 3))
        a[-2:] = np.inf, np.nan
        results = floats(f"v2.qf32 = {name}(v0.sf,v1.sf)", list(a), list(b), tmp_path, 79)
        np.testing.assert_array_equal(results, operation(a, b, dtype=np.float32))


@pytest.mark.parametrize("detour", ["v3 = v2\nv2 = v3", "vmem(r0+#1) = v2\nv2 = vmem(r0+#1)"])
def test_from_v79_a_qfloat_that_is_moved_or_stored_loses_bits(detour: str, tmp_path: Path) -> None:
    assert list(floats(MULTIPLY, [1], [1], tmp_path, 79)) == [1]
    assert list(floats(f"{MULTIPLY}\n{detour}", [1], [1], tmp_path, 79)) == [1 + 2**-23]


# The data begins with a descriptor that copies the word at 64 to 68. The engine runs on.
QUEUE = """r1 = add(r0,#64); memw(r0+#8) = r1; r1 = add(r0,#68); memw(r0+#12) = r1
    r1 = add(r0,#32); dmlink(r1,r0); loop0(1f,#1000); 1: { pause(#255) }; { nop; nop }:endloop0"""


@pytest.mark.parametrize(
    ("wait", "word"), [("nop", 0), ("r1 = memw(r0+#4)", 7), ("r1 = dmpoll", 7)]
)
def test_a_dmas_bytes_arrive_when_it_is_waited_for(wait: str, word: int, tmp_path: Path) -> None:
    data = struct.pack("<2I56xI60x", 0, 4, 7)
    output = on_executor(f"{QUEUE}\n{wait}", data, tmp_path).stdout
    assert struct.unpack_from("<I", output, 68) == (word,)


# Votes for the matrix unit's power, and acquires 1 MiB of VTCM with the unit. r20 has its address.
POWER = "r0 = #1; memw(r16+#0) = r0; memw(r16+#8) = r0"
POWER += "; r1 = #100; memw(r16+#12) = r1; r1 = r16; call HAP_power_set"
POWER += "; r0 = #13; memw(r16+#0) = r0; r1 = r16; call HAP_power_set"
VTCM = """r1 = #1; call compute_resource_attr_set_hmx_param
    r1 = ##0x100000; r2 = r1; call compute_resource_attr_set_vtcm_param_v2
    call compute_resource_acquire
    r1 = r16; r2 = add(r16,#4); call compute_resource_attr_get_vtcm_ptr_v2; r20 = memw(r16+#0)"""
LOCK = "call compute_resource_hmx_lock"


def product(activations: str, last_byte: int = 2047) -> str:
    registers = f"r0 = {activations}; r1 = ##{last_byte}; r2 = r20"
    return f"{registers}; .word 0x920041E2; .word 0x9202E1EF"


@pytest.mark.parametrize(
    ("steps", "complaint"),
    [
        ([POWER, VTCM, LOCK, product("r20")], None),
        ([VTCM, product("r20")], "without power"),
        ([VTCM, LOCK], "without power"),
        ([POWER, VTCM, product("r20")], "without its lock"),
        ([POWER, VTCM, LOCK, product("r16")], "is not in VTCM"),
        ([POWER, VTCM, LOCK, product("add(r20,#128)")], "is not aligned"),
        ([POWER, VTCM, LOCK, product("add(r20,##0x3F800)", 4095)], "256 KiB boundary"),
        ([POWER, VTCM, LOCK, product("r20", 33 * 2048 - 1)], "up to 32"),
        (["r1 = add(r0,#2); r1 = memw(r1+#0)"], "is not aligned"),
        (["r1 = memw(r0+#4096)"], "nothing is mapped"),
        (["call qurt_hvx_unlock; v0 = vxor(v0,v0)"], "without having locked"),
        (["r1 = brev(r1)"], "does not know the instruction 'r1 = brev(r1)'"),
        ([".word 0x9202E1E1"], "has no packet"),
    ],
)
def test_what_a_chip_would_not_do_ends_the_process(
    steps: list[str], complaint: str | None, tmp_path: Path
) -> None:
    ran = on_executor("\n".join([*steps, "r31 = r17"]), bytes(VECTOR), tmp_path)
    assert ran.returncode == (complaint is not None), ran.stderr
    assert (complaint or "") in ran.stderr.decode()


def compile_as_a_kernel(library: str, folder: Path, without: str = "") -> Path:
    """tests/npu/loads_ahead.c, by the very command that compiles this library's kernels."""
    listing = ["ninja", "-C", str(BUILD), "-t", "commands", Subject(library).file.name]
    commands = subprocess.check_output(listing, text=True).replace(without, "")
    line = re.findall(r"\S*clang\S* --target=hexagon .*?(?= -MD .*/work\.cpp)", commands)[0]
    words = [word for word in shlex.split(line) if not word.startswith("-std=")]
    source = ROOT / "tests" / "npu" / "loads_ahead.c"
    subprocess.run([*words, "-x", "c", "-c", source, "-o", folder / "ahead.o"], check=True)
    return folder / "ahead.o"


@pytest.mark.parametrize("library", ["scalar", "v68", "v73", "v79"])
def test_loads_for_the_next_turn_of_a_loop_survive_the_compiler(
    library: str, tmp_path: Path
) -> None:
    data = struct.pack("<I", 4) + random.Random(1).randbytes(19 * VECTOR - 4)

    def copies(compiled: Path) -> bool:
        output = call(compiled, data, version_of(library)).stdout
        assert len(output) == len(data)
        return output[11 * VECTOR :] == data[VECTOR : 9 * VECTOR]

    assert copies(compile_as_a_kernel(library, tmp_path))
    if copies(compile_as_a_kernel(library, tmp_path, without="-mllvm -hvc-va=false")):
        pytest.skip("this compiler no longer has the fault, even without our flag")
