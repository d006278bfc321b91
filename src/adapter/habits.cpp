#include "adapter/habits.h"

#include <algorithm>

#include "host/options/values.h"
#include "os/environment.h"
#include "os/mapped_file.h"
#include "os/path.h"

namespace hexloom::ggml {

std::vector<std::string> model_names() {
    std::vector<std::string> paths = os::mapped_files();
    std::erase_if(paths, [](const std::string& path) {
        return !values::lower_case(path).ends_with(".gguf");
    });
    const std::vector<std::string> arguments = os::program_arguments();
    for (size_t i = 1; i < arguments.size() && paths.empty(); ++i) {
        const std::string lower = values::lower_case(arguments[i]);
        if ((arguments[i - 1] == "-m" || arguments[i - 1] == "--model") &&
            (lower.ends_with(".gguf") || lower.ends_with(".bin"))) {
            paths.push_back(arguments[i]);
        }
    }
    for (std::string& path : paths) {
        path.erase(0, path.find_last_of(os::folder_separators) + 1);
    }
    return paths;
}

bool may_end_in_tied_head(const BoundGraph& bound) {
    // Less is read in about the time that it takes to wait for the devices twice.
    constexpr uint64_t least_head_bytes = uint64_t{4} << 20;
    const std::vector<Op>& ops = bound.graph.ops;
    if (!bound.results.has_output || ops.empty() || !ops.back().is<MatMulOp>()) {
        return false;
    }
    const Op& op = ops.back();
    return op.nodes == 1 &&
           op.operands[op.as<MatMulOp>().parts[0].weight].bytes() >= least_head_bytes;
}

void divide_threads(std::span<Stream* const> streams) {
    for (Stream* stream : streams) {
        const Device& device = *stream->device().device;
        if (!device.is_npu() && stream->threads() == 0) {
            stream->set_threads(std::max<uint32_t>(device.machine(0).workers / streams.size(), 1));
        }
    }
}

} // namespace hexloom::ggml
