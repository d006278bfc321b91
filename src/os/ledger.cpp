#include "os/ledger.h"

#include <fstream>

#include "os/environment.h"
#include "os/failure.h"
#include "os/file.h"
#include "os/path.h"

namespace hexloom::os {

Ledger::Ledger(const char* name) {
    const char* caches = environment("XDG_CACHE_HOME");
    const bool is_given = caches != nullptr && path_from(caches).is_absolute();
    const std::string base = is_given ? caches : home_folder();
    // Another user could not write a folder that we made there.
    if (path_from(base).is_absolute() && !is_anothers(base)) {
        path_ = path_from(base) / (is_given ? "" : ".cache") / "hexloom" / name;
        lines_ = contents_of(utf8_of(path_), max_bytes);
    }
}

bool Ledger::has(uint64_t number) const {
    return lines_.find(text("{:016x}\n", number)) != std::string::npos;
}

void Ledger::add(uint64_t number) {
    namespace fs = std::filesystem;
    const std::string line = text("{:016x}\n", number);
    lines_ += line;
    std::error_code ignored;
    const fs::file_status found = fs::symlink_status(path_, ignored);
    // Other processes add to it too, so it may pass its size by a few lines.
    if (path_.empty() || max_file_bytes() < 2 * max_bytes ||
        (exists(found) && !is_regular_file(found))) {
        return;
    }
    fs::create_directories(path_.parent_path(), ignored);
    const bool is_full = exists(found) && fs::file_size(path_, ignored) > max_bytes - line.size();
    std::ofstream(path_, std::ios::binary | (is_full ? std::ios::trunc : std::ios::app)) << line;
    if (!exists(found)) {
        fs::permissions(path_, fs::perms::owner_read | fs::perms::owner_write, ignored);
    }
}

} // namespace hexloom::os
