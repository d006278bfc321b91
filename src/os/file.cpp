#include "os/file.h"

#include <algorithm>

namespace hexloom::os {

std::string contents_of(const std::string& path, size_t most_bytes) {
    const File file(path);
    std::string bytes(file.is_open() ? std::min<uint64_t>(file.status().bytes, most_bytes) : 0, 0);
    const bool is_read =
        file.is_open() && file.read(0, {reinterpret_cast<uint8_t*>(bytes.data()), bytes.size()});
    return is_read ? bytes : "";
}

bool File::is_held() const {
    const bool is_free = handle_.try_lock();
    if (is_free) {
        handle_.unlock();
    }
    return !is_free;
}

std::optional<std::string_view> name_when_written(std::string_view name) {
    const size_t end = name.size() - std::min(name.size(), partial_mark.size() + 6);
    return end > 0 && name.substr(end).starts_with(partial_mark)
               ? std::optional(name.substr(0, end))
               : std::nullopt;
}

} // namespace hexloom::os
