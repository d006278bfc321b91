// Runs the machine code of a device library, on a model of the chip. docs/executor.md explains it.

#include <iostream>
#include <sstream>

#include "chip/code.h"
#include "chip/memory.h"
#include "report.h"
#include "serve.h"
#include "system/library.h"

namespace hexloom::executor {
namespace {

constexpr const char* usage = R"(usage: hexloom-executor COMMAND VERSION LIBRARY [ARGUMENT]

  serve VERSION LIBRARY ENTRY     answers the stand-in for FastRPC
  call VERSION LIBRARY FUNCTION   gives the function the address of the input, and prints those bytes
  read VERSION LIBRARY [ADDRESS]  translates and prints each packet, or the one at a hex address
)";

void call_on_input(uint32_t function) {
    std::ostringstream input;
    input << std::cin.rdbuf();
    const std::string_view bytes = input.view();
    mark(shared_start, bytes.size(), Line::Private);
    std::ranges::copy(bytes, device_view + shared_start);
    run_call(function, {shared_start});
    std::cout.write(reinterpret_cast<char*>(device_view + shared_start), std::ssize(bytes));
}

/// Gives its bytes.
uint32_t print_packet(uint32_t address) {
    self->address = address;
    const PacketText packet = text_at(address);
    translate(packet, address);
    std::cout << text("{:x}", address - library_start);
    for (const std::string& instruction : packet.instructions) {
        std::cout << '\t' << instruction;
    }
    std::cout << '\n';
    return 4 * packet.words;
}

/// Of a version such as 73, or of a row of costs such as 73-small.
Timing timing_of(const char* chip) {
    const auto version = static_cast<uint32_t>(std::strtoul(chip, nullptr, 10));
    const Costs* named = costs_named(text("v{}", chip));
    Costs costs = named != nullptr ? *named : costs_of(version);
    std::istringstream changes(setting("STAND_IN_COSTS"));
    for (std::string name, value;
         std::getline(changes, name, '=') && std::getline(changes, value, ',');) {
        const auto* found = std::ranges::find(named_costs, name, &NamedCost::name);
        if (found == std::end(named_costs)) {
            fail(text("STAND_IN_COSTS names '{}', which is no cost", name));
        }
        (costs.*found->member).value = std::strtod(value.c_str(), nullptr);
    }
    return {version, costs};
}

int run(std::string_view command, const char* library, const char* argument) {
    reserve_addresses();
    const bool loaded = load_library(library);
    const uint32_t function = loaded ? find_export(argument) : 0;
    if (command == "serve") {
        serve(function);
    } else if (!loaded || (command == "call" && function == 0)) {
        fail(text("the loader refuses '{}', or it lacks the function", library));
    } else if (command == "call") {
        call_on_input(function);
    } else if (*argument != 0) {
        print_packet(library_start + std::strtoul(argument, nullptr, 16));
    } else {
        for (const auto& [start, each] : functions) {
            for (uint32_t at = start; at < start + each.bytes; at += print_packet(at)) {
            }
        }
    }
    return 0;
}

} // namespace
} // namespace hexloom::executor

int main(int count, char** arguments) {
    using namespace hexloom::executor;
    const std::string_view command = count == 4 || count == 5 ? arguments[1] : "";
    if (command != "serve" && command != "call" && command != "read") {
        std::cerr << usage;
        return 2;
    }
    timing = timing_of(arguments[2]);
    return run(command, arguments[3], count == 5 ? arguments[4] : "");
}
