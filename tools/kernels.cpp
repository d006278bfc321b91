// hexloom kernels: the table of kernels.

#include <iostream>

#include <nlohmann/json.hpp>

#include "commands.h"
#include "host/kernels/trial.h"
#include "host/trace/describe.h"

namespace hexloom::tools {

ExitCode list_kernels(bool json) {
    nlohmann::ordered_json rows;
    for (const Kernel& kernel : kernels()) {
        if (!json) {
            std::cout << text("{:<21}{:<10}{}\n", kernel.name, name_of(kernel.needs),
                              kernel.purpose);
            continue;
        }
        Trial trial;
        kernel.known_answer(trial);
        std::vector<std::string> ops;
        ops.reserve(trial.graph.ops.size());
        for (const Op& op : trial.graph.ops) {
            ops.push_back(op.name + ": " + describe_operands(op));
        }
        rows.push_back({{"name", kernel.name},
                        {"needs", name_of(kernel.needs)},
                        {"purpose", kernel.purpose},
                        {"self_test", ops}});
    }
    std::cout << (json ? rows.dump(2) + '\n' : "");
    return 0;
}

} // namespace hexloom::tools
