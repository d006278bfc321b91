#include "targets/hexagon/device/chip.h"

#include "device/units/model.h"
#include "targets/hexagon/device/setup.h"
#include "targets/hexagon/emulator/dma_model.h"
#include "targets/hexagon/emulator/linux.h"

namespace hexloom::npu {
namespace {

void print(const char* words) {
    for (; *words != 0; ++words) {
        system_call(Linux::Write, 2, address_of(words), 1);
    }
}

} // namespace

/// A descriptor that a chip would not accept ends the process, as it would there.
void dma_link(Descriptor& tail, Descriptor& next) {
    if (const char* rule = broken_rule(next, address_of(&next), setup.version)) {
        print("hexloom-emulated: a DMA descriptor ");
        print(rule);
        print("\n");
        system_call(Linux::ExitGroup, 1);
    }
    tail.next = address_of(&next);
}

/// A transfer is made as late as it may be, so a kernel that does not wait reads old bytes.
void dma_poll(Descriptor& awaited) {
    const RowCopy copy = shape_of(awaited);
    for (uint32_t row = 0; row < copy.rows; ++row) {
        __builtin_memcpy(at_address(awaited.to + row * copy.to_stride),
                         at_address(awaited.from + row * copy.from_stride), copy.row_bytes);
    }
    awaited.control |= Descriptor::done;
}

void clean_lines(uint32_t /*address*/, uint32_t /*bytes*/) {}

void multiply_tiles(const TileProduct& product) { model::multiply(product); }

void read_counters(HardwareCounts& counts) {
    for (uint32_t i = 0; i < hardware_counters; ++i) {
        counts.of[i] = qurt_pmu_get(pmu_counter_register(i));
    }
}

uint64_t cycles() { return nanoseconds(); }

uint64_t nanoseconds() {
    constexpr uint32_t monotonic = 1;
    uint64_t time[2] = {};
    system_call(Linux::ClockTime, monotonic, address_of(time));
    return time[0] * 1'000'000'000 + static_cast<uint32_t>(time[1]);
}

} // namespace hexloom::npu
