#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace hexloom::os {

/// Numbers that this user's processes have noted, as lines of a small file in the user's cache
/// folder. It only saves work, so nothing here fails: the file may be missing, read-only or
/// damaged, and it starts anew when it is full.
class Ledger {
public:
    static constexpr uint64_t max_bytes = 32 << 10;

    /// Reads $XDG_CACHE_HOME/hexloom/NAME, or that file under ~/.cache.
    explicit Ledger(const char* name);

    [[nodiscard]] bool has(uint64_t number) const;
    void add(uint64_t number);

private:
    std::filesystem::path path_;
    std::string lines_;
};

} // namespace hexloom::os
