#include "os/path.h"

namespace hexloom::os {

const char* const folder_separators = "/";
const char list_separator = ':';

std::string library_file(std::string_view linux_name) { return std::string(linux_name); }

} // namespace hexloom::os
