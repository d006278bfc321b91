// hexloom-amx-trace [TYPE TOKENS UNIT]...
//
// Runs the shipped avx512vnni kernels one instruction at a time, on any processor with that set.
// The tests' model of AMX executes the tile instructions. AMX's self-test comes first, and then a
// matmul of two strips for each case, on the unit `amx` or `vectors`. It fails on a wrong result.
//
// For each case it writes a Header, and a Snapshot for each instruction that the worker executes.

#include <strings.h>
#include <ucontext.h>
#include <x86intrin.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "../../tests/emulated/amx.h"
#include "host/kernels/matmul/matmul.h"
#include "host/runtime/buffer.h"
#include "host/runtime/self_test.h"
#include "targets/cpu/cpu.h"

namespace hexloom {
namespace {

using emulated::Amx;

struct Header {
    uint64_t snapshots;
    uint64_t weights; ///< their address
};

struct Snapshot {
    uint64_t registers[16]; ///< in the order of their numbers
    uint64_t instruction;   ///< its address
    uint64_t rows;          ///< of the tile that a tile instruction names first
};

constexpr size_t most_snapshots = 1 << 21;
// The handler of a signal has no other way to them.
WorkFunction* stepped_work = nullptr;
Snapshot* snapshots = nullptr;
size_t taken = 0;

void require(bool condition, const std::string& complaint) {
    if (!condition) {
        std::fprintf(stderr, "%s\n", complaint.c_str());
        std::_Exit(1);
    }
}

/// Executes the instruction if it is one of AMX's, and returns its length; else 0. The encodings
/// are those of Intel's Software Developer's Manual:
///
///   [C4][~R ~X ~B 00010][W ~vvvv L pp][opcode][mod reg r/m][scale index base][displacement]
size_t execute_on_tiles(Snapshot& now) {
    const auto* code = reinterpret_cast<const uint8_t*>(now.instruction);
    if (code[0] != 0xC4 || (code[1] & 31) != 2 ||
        (code[3] != 0x49 && code[3] != 0x4B && code[3] != 0x5E)) {
        return 0;
    }
    const int mode = code[4] >> 6;
    const int tile = code[4] >> 3 & 7;
    int base = code[4] & 7;
    size_t length = 5;
    size_t stride = 0;
    if (mode != 3 && base == 4) {
        const int index = (code[5] >> 3 & 7) | (~code[1] >> 3 & 8);
        stride = index == 4 ? 0 : now.registers[index] << (code[5] >> 6);
        base = code[length++] & 7;
    }
    const int64_t displacement = mode == 1   ? read_as<int8_t>(code + length)
                                 : mode == 2 ? read_as<int32_t>(code + length)
                                             : 0;
    void* at = reinterpret_cast<void*>(now.registers[base | (~code[1] >> 2 & 8)] + displacement);
    const int third = ~code[2] >> 3 & 15;
    switch (code[3] << 4 | (code[2] & 3)) {
    case 0x490: Amx::load_config(at); break;
    case 0x491: Amx::store_config(at); break;
    case 0x493: Amx::zero(tile); break;
    case 0x4B2: Amx::store(tile, at, stride); break;
    case 0x4B3: Amx::load(tile, at, stride); break;
    case 0x5E2: Amx::multiply(tile, base, third, false); break;
    case 0x5E3: Amx::multiply(tile, base, third, true); break;
    default: __builtin_trap();
    }
    now.rows = Amx::rows(tile);
    return length + (mode == 1 ? 1 : 0) + (mode == 2 ? 4 : 0);
}

/// Handles each step of a trace, and otherwise the tile instructions that the processor refuses.
void before_instruction(int signal, siginfo_t* /*details*/, void* context) {
    constexpr int names[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                             REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                             REG_R12, REG_R13, REG_R14, REG_R15};
    greg_t* saved = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
    const greg_t first = saved[REG_RIP];
    for (size_t length = 1; length > 0; saved[REG_RIP] += static_cast<greg_t>(length)) {
        Snapshot now{.instruction = static_cast<uint64_t>(saved[REG_RIP])};
        std::ranges::transform(names, now.registers, [&](int name) { return saved[name]; });
        length = execute_on_tiles(now);
        if (snapshots != nullptr && taken < most_snapshots) {
            snapshots[taken++] = now;
        }
    }
    if (signal == SIGILL && saved[REG_RIP] == first) {
        std::abort();
    }
}

void work_in_steps(Run& run, Worker& worker) {
    constexpr uint64_t trap_flag = 0x100;
    __writeeflags(__readeflags() | (snapshots != nullptr ? trap_flag : 0));
    stepped_work(run, worker);
    __writeeflags(__readeflags() & ~trap_flag);
}

/// Returns where the weights were.
const uint8_t* multiply(Device& device, Buffer& buffer, Type type, uint64_t tokens, bool amx) {
    Trial trial;
    const Operand weights = try_matmul(trial, type, 64, tokens, 1e-4).parts[0].weight;
    trial.graph.buffer_bytes = {trial.bytes.size()};
    Machine machine = device.machine(1);
    machine.amx = amx;
    const Result<Plan> plan = make_plan(trial.graph, machine, {.fusions = 0});
    require(static_cast<bool>(plan), "a matmul has no plan");
    const Result<> right = run_trial(trial, *plan, device, buffer);
    require(static_cast<bool>(right), right ? "" : right.error().message);
    return buffer.memory().data() + (trial.data(weights) - trial.bytes.data());
}

Type type_named(const char* name) {
    for (const Type type : {Type::Q4_0, Type::Q8_0, Type::Q4_K, Type::Q6_K}) {
        if (strcasecmp(info(type).name, name) == 0) {
            return type;
        }
    }
    require(false, "that type has no known answer");
    return {};
}

void trace(std::span<char*> cases) {
    InstructionSet set = instruction_sets().back();
    require(set.usable && set.name == std::string("avx512vnni"), "this needs AVX-512 with VNNI");
    stepped_work = std::exchange(set.work, work_in_steps);
    set.enable_amx = set.enable_amx != nullptr ? set.enable_amx : [] { return true; };
    struct sigaction action{};
    action.sa_sigaction = before_instruction;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGTRAP, &action, nullptr);
    sigaction(SIGILL, &action, nullptr);

    const std::unique_ptr<Device> device = make_cpu_device({.workers = 1}, set);
    Result<std::unique_ptr<Memory>> memory = device->allocate(1 << 20);
    require(static_cast<bool>(memory), "there is no memory");
    Buffer buffer(std::move(*memory));
    multiply(*device, buffer, Type::Q4_0, 32, true); // so that the self-test is not traced
    const auto all = std::make_unique_for_overwrite<Snapshot[]>(most_snapshots);
    snapshots = all.get();
    for (; cases.size() >= 3; cases = cases.subspan(3)) {
        taken = 0;
        const uint8_t* weights =
            multiply(*device, buffer, type_named(cases[0]), std::strtoull(cases[1], nullptr, 10),
                     cases[2] == std::string("amx"));
        require(taken < most_snapshots, "the trace is too long");
        const Header header{taken, reinterpret_cast<uint64_t>(weights)};
        std::fwrite(&header, sizeof header, 1, stdout);
        std::fwrite(snapshots, sizeof(Snapshot), taken, stdout);
    }
    snapshots = nullptr;
}

} // namespace
} // namespace hexloom

int main(int count, char** arguments) { hexloom::trace({arguments + 1, arguments + count}); }
