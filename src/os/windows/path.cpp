#include "os/path.h"

namespace hexloom::os {

const char* const folder_separators = "\\/";
const char list_separator = ';';

std::string library_file(std::string_view linux_name) {
    const size_t start = linux_name.rfind('/') + 1;
    std::string_view name = linux_name.substr(start);
    if (!name.starts_with("lib") || !name.ends_with(".so")) {
        return std::string(linux_name);
    }
    name = name.substr(3, name.size() - 6);
    return std::string(linux_name.substr(0, start)).append(name).append(".dll");
}

} // namespace hexloom::os
