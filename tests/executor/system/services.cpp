#include "system/services.h"

#include <algorithm>
#include <optional>

#include "chip/memory.h"
#include "report.h"

namespace hexloom::executor {
namespace {

constexpr uint32_t first_service = 1 << 12;

struct Callback {
    uint32_t function, first, second;
};

/// Where a service was to return to, and with what, while its callback runs.
std::array<std::pair<uint32_t, uint32_t>, threads.size()> suspended;
std::optional<Callback> callback;
bool retries;

uint32_t return_from_callback() {
    const auto [address, result] = suspended[self - threads.data()];
    scalars.r[link_register] = address;
    return result;
}

const Services& all_services() {
    static const Services all = [] {
        Services list{{"", return_from_callback}};
        for (const Services& part :
             {thread_services(), memory_services(), power_services(), resource_services()}) {
            list.insert(list.end(), part.begin(), part.end());
        }
        return list;
    }();
    return all;
}

} // namespace

uint32_t find_service(std::string_view name, bool may_be_missing) {
    const Services& all = all_services();
    const auto found = std::ranges::find(all, name, &Service::name);
    return found == all.end() || (may_be_missing && has_fault(name))
               ? 0
               : first_service + 4 * static_cast<uint32_t>(found - all.begin());
}

void run_service(uint32_t address) {
    self->last_packet = nullptr; // its time is no function's
    const uint32_t result = all_services().at((address - first_service) / 4).run();
    if (std::exchange(retries, false)) {
        return;
    }
    // A call may change these registers.
    std::memset(scalars.r, poison, 16 * sizeof(uint32_t));
    std::ranges::fill(scalars.p, poison);
    scalars.r[0] = result;
    self->address = scalars.r[link_register];
    if (const std::optional<Callback> wanted = std::exchange(callback, {})) {
        suspended[self - threads.data()] = {self->address, result};
        scalars.r[0] = wanted->first;
        scalars.r[1] = wanted->second;
        scalars.r[link_register] = first_service;
        self->address = wanted->function;
    }
}

void spend_system_call() {
    ++totals.system_calls;
    pause_for(timing.system_call);
}

void retry_after(uint32_t futex) {
    retries = true;
    self->futex = futex;
    end_turn(Thread::State::OnFutex);
}

void call_back(uint32_t function, uint32_t first, uint32_t second) {
    callback = {function, first, second};
}

} // namespace hexloom::executor
