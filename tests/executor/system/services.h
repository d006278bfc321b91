#pragma once

// The NPU's operating system, made as unkind as the real one may be. Each file of services opens
// with the faults that it can have, and a fault with the name of a service makes that one missing.

#include <functional>
#include <string_view>
#include <vector>

#include "isa/registers.h"

namespace hexloom::executor {

/// A function whose arguments and result are words.
struct Service {
    template <class... Words>
    Service(std::string_view its_name, uint32_t (*function)(Words...))
        : name(its_name), run([function] {
              return [&]<size_t... I>(std::index_sequence<I...>) {
                  return function(scalars.r[I]...);
              }(std::index_sequence_for<Words...>{});
          }) {}

    std::string_view name;
    std::function<uint32_t()> run;
};

using Services = std::vector<Service>;
inline constexpr uint32_t refused = UINT32_MAX;

Services thread_services();
Services memory_services();
Services power_services();
Services resource_services();

/// The address that a library's import gets, or 0.
uint32_t find_service(std::string_view name, bool may_be_missing = true);
inline bool is_service(uint32_t address) { return address >> 12 == 1; }
void run_service(uint32_t address);

// For a service that is running.

void spend_system_call();
/// It is called again once the word is woken.
void retry_after(uint32_t futex);
/// Before it returns, the library's function is called.
void call_back(uint32_t function, uint32_t first, uint32_t second);

/// Lets HAP_mmap find our descriptor by the host's number.
void attach(int hosts, int ours);
bool detach(int hosts);
uint32_t read_event_counter(uint32_t counter);

/// Each complains of what the library has left behind when its process ends.
void audit_threads();
void audit_votes();
void audit_resources();

} // namespace hexloom::executor
