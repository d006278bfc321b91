#include "host/kernels/terms.h"

#include <algorithm>

namespace hexloom {
namespace {

/// Steps of one class cost about the same.
struct StepClass {
    const char* name;
    double packets; ///< for a vector
};

StepClass class_of(StepOp op) {
    if (op == StepOp::Rope || op == StepOp::Softmax) {
        return op == StepOp::Rope ? StepClass{"rope", 10} : StepClass{"softmax", 50};
    }
    if (needs_whole_row(op)) {
        return {op == StepOp::Hadamard ? "hadamard" : "norm", 10};
    }
    const bool cheap = op <= StepOp::Mul || op >= StepOp::Scale || op == StepOp::Relu ||
                       op == StepOp::Neg || op == StepOp::Abs || op == StepOp::Sqr;
    return cheap ? StepClass{"arithmetic", 10} : StepClass{"function", 50};
}

} // namespace

void Terms::add(std::string_view of, std::string_view unit, double amount,
                const Executed& assumed) {
    if (amount > 0) {
        list.push_back({of, unit, amount, assumed, serial});
    }
}

void Terms::add_steps(std::string_view unit, std::span<const Step> steps, double vectors) {
    for (const Step& step : steps) {
        const auto [name, packets] = class_of(step.op);
        add(name, unit, vectors, {packets});
    }
}

double Terms::least_bytes() const {
    double bytes = -real(work.bytes_skipped);
    for (const View& view : op.operands) {
        bytes += view.use == Use::None ? 0 : real(view.stored_bytes());
    }
    return std::max(bytes, 0.0);
}

} // namespace hexloom
