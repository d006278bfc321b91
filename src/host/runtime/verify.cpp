#include "host/runtime/verify.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "diagnostics/log.h"
#include "host/runtime/submission.h"
#include "host/trace/describe.h"

namespace hexloom {
namespace {

/// Of a row's norm. Sums in another order stay far below it, and so does a number that rounds the
/// other way into a cache; a wrong operand or step does not.
constexpr double tolerance = 0.01;

using Bytes = std::vector<uint8_t>;

std::vector<float> row_as_floats(const View& view, const uint8_t* row, DecodeRow* decode) {
    const TypeInfo& format = info(view.type);
    Bytes dense;
    for (uint64_t block = 0; block < view.shape[0] / format.block; ++block) {
        dense.insert(dense.end(), row + block * view.stride[0],
                     row + block * view.stride[0] + format.bytes);
    }
    std::vector<float> values(view.shape[0]);
    if (decode(view.type, dense.data(), values)) {
        return values;
    }
    for (size_t i = 0; i < values.size(); ++i) {
        int64_t integer = 0;
        std::memcpy(&integer, &dense[i * format.bytes], format.bytes);
        values[i] = view.type == Type::F32 ? read_as<float>(&integer) : static_cast<float>(integer);
    }
    return values;
}

/// Relative to the norm of the expected row. Infinities and NaNs must be in the same places.
double distance(const std::vector<float>& expected, const std::vector<float>& actual) {
    double norm = 0;
    double off = 0;
    for (size_t i = 0; i < expected.size(); ++i) {
        const double wanted = expected[i];
        norm += std::isfinite(wanted) ? wanted * wanted : 0;
        if (wanted != actual[i] && !(std::isnan(wanted) && std::isnan(actual[i]))) {
            off += (wanted - actual[i]) * (wanted - actual[i]);
        }
    }
    return off == 0 ? 0 : std::sqrt(off / norm);
}

/// A sort leaves those columns of its indices unwritten that nobody reads.
View written_part(const Op& op, size_t operand) {
    View view = op.operands[operand];
    if (op.is<SortOp>() && op.as<SortOp>().indices == operand) {
        view.shape[0] = op.as<SortOp>().keep;
    }
    return view;
}

class Verifier {
public:
    Verifier(const Verifiable& graph, Device& device, Buffer& arena, DecodeRow* decode)
        : graph_(graph), values_(graph.plan.graph.values), device_(device), buffers_(graph.buffers),
          decode_(decode) {
        buffers_.push_back(&arena);
    }

    Result<Status> step(const Op& op) {
        if (op.origins.size() < 2) {
            return run({op}, op);
        }
        std::vector<Op> plain;
        std::vector<std::pair<View, Bytes>> before;
        for (const OpId origin : op.origins) {
            plain.push_back(graph_.plain_ops[origin]);
            save_results(plain.back(), op, before);
        }
        if (Result<Status> status = run(std::move(plain), op); !succeeded(status)) {
            return status;
        }
        std::vector<std::pair<View, Bytes>> expected;
        save_results(op, op, expected);
        for (const auto& [view, bytes] : before) {
            std::ranges::copy(bytes, address(view));
        }
        if (Result<Status> status = run({op}, op); !succeeded(status)) {
            return status;
        }
        for (const auto& [view, bytes] : expected) {
            HEXLOOM_TRY(compare(view, bytes)
                            .reworded("VERIFY: {} ({}) differs from its unfused form: {}", op.name,
                                      describe_operands(op)));
        }
        return Status::Ok;
    }

private:
    /// What only passes between the plain ops has no place in the fused plan.
    [[nodiscard]] bool has_place(ValueId value, const Op& fused) const {
        return !values_[value].is_private ||
               std::ranges::any_of(fused.operands, [&](const View& view) {
                   return view.use != Use::None && view.value == value;
               });
    }

    [[nodiscard]] uint8_t* address(const View& view) const {
        const Value& value = values_[view.value];
        return buffers_[value.buffer]->memory().data() + value.offset + view.offset;
    }

    void save_results(const Op& op, const Op& fused,
                      std::vector<std::pair<View, Bytes>>& saved) const {
        for (size_t i = 0; i < op.operands.size(); ++i) {
            const View view = written_part(op, i);
            if (view.use == Use::Write && has_place(view.value, fused)) {
                saved.emplace_back(view, Bytes(address(view), address(view) + view.extent()));
            }
        }
    }

    [[nodiscard]] Result<> compare(const View& view, const Bytes& expected) const {
        View one_row = view;
        one_row.shape = {view.shape[0], 1, 1, 1};
        for (uint64_t row = 0; row < view.rows(); ++row) {
            const uint64_t plane = row / view.shape[1];
            const uint64_t at = row % view.shape[1] * view.stride[1] +
                                plane % view.shape[2] * view.stride[2] +
                                plane / view.shape[2] * view.stride[3];
            if (std::memcmp(&expected[at], address(view) + at, one_row.extent()) == 0) {
                continue;
            }
            const double off = distance(row_as_floats(view, &expected[at], decode_),
                                        row_as_floats(view, address(view) + at, decode_));
            if (!(off <= tolerance)) {
                return error("row {} of '{}' is off by {:g} of its norm", row,
                             values_[view.value].name, off);
            }
        }
        return Done{};
    }

    /// Plans some ops as they are, as a graph of their own, and runs them.
    Result<Status> run(std::vector<Op> ops, const Op& fused) {
        Graph part{.ops = std::move(ops)};
        for (const Buffer* buffer : buffers_) {
            part.buffer_bytes.push_back(buffer->memory().size());
        }
        std::map<ValueId, ValueId> numbers;
        for (Op& op : part.ops) {
            for (View& view : op.operands) {
                const auto [found, is_new] = numbers.try_emplace(view.value, part.values.size());
                if (is_new) {
                    part.values.push_back(values_[view.value]);
                    part.values.back().is_private = !has_place(view.value, fused);
                }
                view.value = found->second;
            }
        }
        Plan plan = HEXLOOM_TRY(make_plan(std::move(part), graph_.plan.machine, {.fusions = 0}));
        const std::unique_ptr<Memory> arena = HEXLOOM_TRY(device_.allocate(plan.arena_bytes + 1));
        const BoundPlan bound{.plan = std::move(plan), .buffers = buffers_};
        return run_batches(device_, submissions_of(bound, arena.get(), {}, nullptr));
    }

    const Verifiable& graph_;
    const std::vector<Value>& values_;
    Device& device_;
    std::vector<Buffer*> buffers_; ///< the graph's buffers, then the fused plan's arena
    DecodeRow* decode_;
};

} // namespace

Result<Verifiable> plan_verified(BoundGraph bound, const SharedDevice& device) {
    settle_layouts(bound, device.options.tile_at_first_use);
    for (OpId id = 0; id < bound.graph.ops.size(); ++id) {
        bound.graph.ops[id].origins = {id};
    }
    std::vector<Op> plain_ops = bound.graph.ops;
    Plan plan = HEXLOOM_TRY(make_plan(std::move(bound.graph), device.device->machine(0),
                                      {.fusions = device.options.fusions, .layouts = false}));
    return Verifiable{std::move(plain_ops), std::move(plan), std::move(bound.buffers)};
}

Result<Status> run_verified(const Verifiable& graph, Device& device, DecodeRow* decode) {
    Buffer arena(HEXLOOM_TRY(device.allocate(graph.plan.arena_bytes + 1)));
    Verifier verifier(graph, device, arena, decode);
    for (const PlannedOp& planned : graph.plan.ops) {
        if (Result<Status> status = verifier.step(planned.op); !succeeded(status)) {
            return status;
        }
    }
    return Status::Ok;
}

Result<Status> verify(const ImportGraph& import, SharedDevice& device, DecodeRow* decode) {
    const std::unique_lock lock = device.lock_idle();
    BoundGraph bound = HEXLOOM_TRY(import());
    const Verifiable graph = HEXLOOM_TRY(plan_verified(std::move(bound), device));
    Result<Status> status = run_verified(graph, *device.device, decode);
    if (succeeded(status)) {
        const auto is_fused = [](const PlannedOp& planned) {
            return planned.op.origins.size() > 1;
        };
        log(LogLevel::Debug, "{}: VERIFY: {} fused ops agree", device.name,
            std::ranges::count_if(graph.plan.ops, is_fused));
    }
    return status;
}

} // namespace hexloom
