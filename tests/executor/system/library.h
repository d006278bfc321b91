#pragma once

// Loads a device library by the rules of the NPU's loader.

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

namespace hexloom::executor {

struct Function {
    std::string name;
    uint32_t bytes;
};

/// By address, from the file's table of symbols.
inline std::map<uint32_t, Function> functions;

/// False if the loader would refuse it.
bool load_library(const std::filesystem::path& path);
/// Gives 0 if there is none.
uint32_t find_export(std::string_view name);

std::string function_at(uint32_t address);
/// As the file's disassembly has it, with its function.
std::string describe_address(uint32_t address);

} // namespace hexloom::executor
