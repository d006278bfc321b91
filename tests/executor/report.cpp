#include "report.h"

#include <cstdio>
#include <cstdlib>

#include "chip/threads.h"
#include "system/library.h"

namespace hexloom::executor {

std::string setting(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

bool has_fault(std::string_view name) {
    static const std::string list = "," + setting("STAND_IN_FAULT") + ",";
    return list.size() > 2 && list.find(text(",{},", name)) != std::string::npos;
}

void complain(std::string_view words) {
    std::fputs(text("stand-in complains: {}\n", words).c_str(), stderr);
}

void record(std::string_view words) {
    if (has_fault("journal")) {
        std::fputs(text("stand-in saw: {}\n", words).c_str(), stderr);
    }
}

void fail(std::string_view words) {
    complain(self->address == 0 ? std::string(words)
                                : text("{}, at {}", words, describe_address(self->address)));
    std::_Exit(1);
}

} // namespace hexloom::executor
