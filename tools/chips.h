#pragma once

// The chips that Hexloom knows by name, and the one at hand.

#include <string>
#include <vector>

#include "host/options/options.h"

namespace hexloom::tools {

struct Chip {
    const char* name;
    const char* part;    ///< as the system reports it
    const char* machine; ///< its row in the table of costs
};

/// By its name or its part number, however they are spelt: "8 Gen 3", "snapdragon-8gen3" or
/// "SM8650-AB". Null if there is none.
const Chip* find_chip(const std::string& name);

/// Their names, between commas.
std::string known_chips();

/// Such as "Snapdragon 8 Gen 3 (SM8650)", or the processor's own name on another machine.
std::string this_chip();

/// False where FastRPC can only be a stand-in.
constexpr bool could_have_npu() {
#ifdef __aarch64__
    return true;
#else
    return false;
#endif
}

/// Those that the options name, or else `cpu`, after `hexagon` if the machine shows a sign of an
/// NPU.
std::vector<std::string> targets_to_try(const Options& options);

} // namespace hexloom::tools
