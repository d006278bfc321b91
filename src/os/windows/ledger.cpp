#include "os/ledger.h"

#include "os/environment.h"
#include "os/path.h"
#include "os/windows/win32.h"

namespace hexloom::os {
namespace {

std::string ledger_line(uint64_t number) { return text("{:016x}\n", number); }

/// Empty if there is none.
std::filesystem::path own_cache_folder() {
    if (const char* caches = environment("XDG_CACHE_HOME");
        caches != nullptr && path_from(caches).is_absolute()) {
        return path_from(caches) / "hexloom";
    }
    const std::filesystem::path home = path_from(home_folder());
    return home.is_absolute() ? home / ".cache" / "hexloom" : std::filesystem::path();
}

} // namespace

Ledger::Ledger(const char* name) : path_(own_cache_folder()) {
    if (path_.empty()) {
        return;
    }
    path_ /= name;
    if (const File file(utf8_of(path_)); file.is_open()) {
        lines_.resize(std::min(file.status().bytes, max_bytes));
        if (!file.read(0, {reinterpret_cast<uint8_t*>(lines_.data()), lines_.size()})) {
            lines_.clear();
        }
    }
}

bool Ledger::has(uint64_t number) const {
    return lines_.find(ledger_line(number)) != std::string::npos;
}

void Ledger::add(uint64_t number) {
    const std::string line = ledger_line(number);
    lines_ += line;
    if (path_.empty()) {
        return;
    }
    std::error_code ignored;
    std::filesystem::create_directories(path_.parent_path(), ignored);
    const std::string path = utf8_of(path_);
    // Other processes add to it too, so it may pass its size by a few lines.
    const bool is_full =
        status_of(path.c_str()).value_or(FileStatus{}).bytes + line.size() > max_bytes;
    if (const win32::Handle file = win32::open_shared(win32::system_path(path).c_str(),
                                                      is_full ? GENERIC_WRITE : FILE_APPEND_DATA,
                                                      is_full ? CREATE_ALWAYS : OPEN_ALWAYS)) {
        DWORD written = 0;
        WriteFile(file.get(), line.data(), line.size(), &written, nullptr);
    }
}

} // namespace hexloom::os
