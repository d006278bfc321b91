#include "os/ledger.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "os/failure.h"

namespace hexloom::os {
namespace {

constexpr int ledger_flags = O_NONBLOCK | O_NOCTTY | O_NOFOLLOW | O_CLOEXEC;

std::string ledger_line(uint64_t number) { return text("{:016x}\n", number); }

/// Empty if there is none. Under sudo the home may be another user's, who could not write a folder
/// that we made there.
std::filesystem::path own_cache_folder() {
    for (const auto& [variable, below] :
         {std::pair("XDG_CACHE_HOME", "hexloom"), std::pair("HOME", ".cache/hexloom")}) {
        if (const char* base = std::getenv(variable); base != nullptr && base[0] == '/') {
            struct stat status{};
            const bool is_anothers = stat(base, &status) == 0 && status.st_uid != geteuid();
            return is_anothers ? std::filesystem::path() : std::filesystem::path(base) / below;
        }
    }
    return {};
}

} // namespace

Ledger::Ledger(const char* name) : path_(own_cache_folder()) {
    if (path_.empty()) {
        return;
    }
    path_ /= name;
    lines_.resize(max_bytes);
    ssize_t bytes = 0;
    if (const int file = open(path_.c_str(), O_RDONLY | ledger_flags); file >= 0) {
        bytes = pread(file, lines_.data(), lines_.size(), 0);
        close(file);
    }
    lines_.resize(std::max<ssize_t>(bytes, 0));
}

bool Ledger::has(uint64_t number) const {
    return lines_.find(ledger_line(number)) != std::string::npos;
}

void Ledger::add(uint64_t number) {
    const std::string line = ledger_line(number);
    lines_ += line;
    // Other processes add to it too, so it may pass its size by a few lines.
    if (path_.empty() || max_file_bytes() < 2 * max_bytes) {
        return;
    }
    std::error_code ignored;
    std::filesystem::create_directories(path_.parent_path(), ignored);
    const int file = open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | ledger_flags, 0600);
    if (file < 0) {
        return;
    }
    if (struct stat status{};
        fstat(file, &status) == 0 && S_ISREG(status.st_mode) &&
        (status.st_size + line.size() <= max_bytes || ftruncate(file, 0) == 0)) {
        [[maybe_unused]] const ssize_t written = write(file, line.data(), line.size());
    }
    close(file);
}

} // namespace hexloom::os
