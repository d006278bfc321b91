#include "targets/hexagon/host/trial.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "device/units/model.h"
#include "host/runtime/submission.h"

namespace hexloom::npu {
namespace {

/// Each block's scale is the smallest power of two that brings its values below 128.
void write_q8_0(std::span<const double> values, uint8_t* to) {
    for (; !values.empty(); values = values.subspan(32)) {
        const double largest =
            std::abs(std::ranges::max(values.first(32), {}, [](double x) { return std::abs(x); }));
        const double scale = std::exp2(std::logb(std::max(largest, 0x1p-8)) - 6);
        write_as(to, model::to_half(static_cast<float>(scale)));
        to += 2;
        for (const double value : values.first(32)) {
            write_as(to++, static_cast<int8_t>(value / scale));
        }
    }
}

} // namespace

Trial::Trial(Buffer& buffer) : buffer_(buffer) { graph_.buffer_bytes = {buffer.memory().size()}; }

View Trial::place(Type type, const Shape& shape) {
    const View view{.value = static_cast<ValueId>(graph_.values.size()),
                    .type = type,
                    .shape = shape,
                    .stride = contiguous_strides(type, shape)};
    graph_.values.push_back({.bytes = view.bytes(), .offset = used_});
    used_ += align_up(view.bytes(), region_alignment);
    return view;
}

uint8_t* Trial::data(const View& view) const {
    return buffer_.memory().data() + graph_.values[view.value].offset;
}

View Trial::input(Type type, const Shape& shape, std::span<const double> values) {
    const View view = place(type, shape);
    if (type == Type::Q8_0) {
        write_q8_0(values, data(view));
        return view;
    }
    for (size_t i = 0; i < values.size(); ++i) {
        const auto value = static_cast<float>(values[i]);
        if (type == Type::F32) {
            write_as(data(view) + 4 * i, value);
        } else {
            write_as(data(view) + 2 * i, model::to_half(value));
        }
    }
    return view;
}

View Trial::tiled(Type type, const Shape& shape, std::span<const uint8_t> bytes) {
    View view = place(type, shape);
    buffer_.write_tiled(graph_.values[view.value].offset, *Matrices::of(view), bytes.data());
    view.tiled = true;
    return view;
}

View Trial::result(const char* name, const Shape& shape, std::vector<double> right,
                   double tolerance) {
    const View view = place(Type::F32, shape);
    std::memset(data(view), 0xFF, view.bytes());
    expected_.push_back({name, data(view), std::move(right), tolerance});
    return view;
}

Op& Trial::add(const Meaning& meaning) {
    return graph_.ops.emplace_back(Op{.meaning = meaning, .name = "self-test"});
}

Result<Plan> Trial::plan(const Machine& machine) const {
    return make_plan(graph_, machine, {.fusions = 0});
}

Result<> Trial::run(Device& device, const Plan& plan) const {
    const Result<std::unique_ptr<Memory>> arena = device.allocate(plan.arena_bytes + 1);
    if (!arena) {
        return arena.error();
    }
    const BoundPlan bound{.plan = plan, .buffers = {&buffer_}};
    const Result<Status> status =
        run_batches(device, submissions_of(bound, arena->get(), {}, nullptr));
    if (!succeeded(status)) {
        return status ? error("the device refuses a batch; install its library together with the "
                              "plug-in")
                      : status.error();
    }
    for (const Expected& expected : expected_) {
        for (size_t i = 0; i < expected.right.size(); ++i) {
            const auto got = read_as<float>(expected.data + 4 * i);
            if (!(std::abs(got - expected.right[i]) <= expected.tolerance)) {
                return error("{} gave {:g} in place of {:g} at element {}", expected.name, got,
                             expected.right[i], i);
            }
        }
    }
    return Done{};
}

} // namespace hexloom::npu
