// Any file is either refused, or becomes a page in which no name has become markup.

#include "report/summary.h"

using namespace hexloom::tools;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    std::istringstream in(std::string(data, data + size));
    const hexloom::Result<Summary> summary = read_trace(in);
    if (summary && as_page(*summary, "trace").find("<script") != std::string::npos) {
        __builtin_trap();
    }
    return 0;
}
