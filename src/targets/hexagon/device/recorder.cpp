#include "targets/hexagon/device/recorder.h"

#include "targets/hexagon/device/chip.h"
#include "targets/hexagon/device/setup.h"
#include "targets/hexagon/device/system.h"

namespace hexloom::npu {
namespace {

Job* recorded;
uint32_t samples;

template <class T> T* part_at(uint32_t offset) {
    return reinterpret_cast<T*>(reinterpret_cast<uint8_t*>(recorded) + offset);
}

/// From v79 a program reads the counters itself.
bool reads_own_counters() { return setup.version >= 79; }

} // namespace

bool choose_hardware_events(const uint16_t (&events)[hardware_counters]) {
    if (!present(qurt_pmu_set, qurt_pmu_enable) ||
        !(reads_own_counters() || present(qurt_pmu_get))) {
        return false;
    }
    // An event has ten bits. Two registers hold the low bytes, and a third the high pairs.
    uint64_t low = 0;
    uint32_t high = 0;
    for (uint32_t i = 0; i < hardware_counters; ++i) {
        low |= uint64_t{events[i] & 0xFFU} << 8 * i;
        high |= (events[i] >> 8 & 3U) << 2 * i;
    }
    qurt_pmu_set(pmu_high_bits, high);
    qurt_pmu_set(pmu_first_events, static_cast<uint32_t>(low));
    qurt_pmu_set(pmu_later_events, static_cast<uint32_t>(low >> 32));
    qurt_pmu_enable(1);
    return true;
}

void start_recording(Job& job) {
    recorded = &job;
    samples = 0;
    take_sample();
}

void take_sample() {
    if (recorded->samples_at == 0) {
        return;
    }
    HardwareCounts& sample = part_at<HardwareCounts>(recorded->samples_at)[samples++];
    if (reads_own_counters()) {
        read_counters(sample);
        return;
    }
    for (uint32_t i = 0; i < hardware_counters; ++i) {
        sample.of[i] = qurt_pmu_get(pmu_counter_register(i));
    }
}

void note_event(const Worker& worker, EventKind kind, uint64_t start) {
    auto* list = part_at<EventList>(recorded->events_at + worker.index * recorded->list_bytes());
    if (list->count++ < recorded->events) {
        reinterpret_cast<DeviceEvent*>(list + 1)[list->count - 1] = {
            start, static_cast<uint32_t>(nanoseconds() - start), kind};
    }
}

} // namespace hexloom::npu
