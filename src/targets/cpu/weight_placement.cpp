#include "targets/cpu/weight_placement.h"

#include <algorithm>

#include "batch/plans/kernels.h"
#include "device/exec/run.h"
#include "os/pages.h"

namespace hexloom {

void WeightPlacement::place(const BatchView& batch, std::span<const uint32_t> nodes) {
    const auto workers = static_cast<uint32_t>(nodes.size());
    for (const Command& command : std::span(batch.commands, batch.header->commands)) {
        if (!has_plan<StripPlan>(KernelTable{}, command.code)) {
            continue;
        }
        const auto& params =
            *reinterpret_cast<const MatMulParams*>(batch.bytes + command.params_at);
        const auto* operands = reinterpret_cast<const uint32_t*>(batch.bytes + command.operands_at);
        const bool routed = params.experts != no_operand;
        const TensorDesc& source = batch.tensors[operands[params.activations.source.tensor]];
        uint32_t first_task = 0;
        for (uint32_t part = 0; part < params.part_count; ++part) {
            const TensorDesc& weight = batch.tensors[operands[params.parts[part].weight]];
            // As for one token, which is when memory sets the pace. Any worker may meet any expert,
            // so their pages are dealt out by multiples of the golden ratio, which spread any run
            // of pages evenly.
            const auto node_at = [&](uint64_t offset) {
                if (routed) {
                    const auto page = static_cast<uint32_t>(offset / os::huge_page_bytes);
                    return nodes[uint64_t{page * 0x9E3779B9U} * workers >> 32];
                }
                const auto task =
                    static_cast<uint32_t>(offset / weight.stride[1] / params.task_columns);
                return nodes[owner_of(first_task + task, params.column_tasks, workers)];
            };
            // Planes are a cache's heads, and what lies among the activations changes its meaning.
            if ((routed || params.groups == 1) && weight.buffer != source.buffer) {
                place(batch, weight, node_at);
            }
            first_task += params.paired ? 0 : params.part_tasks[part];
        }
    }
}

void WeightPlacement::place(const BatchView& batch, const TensorDesc& weight,
                            const std::function<uint32_t(uint64_t)>& node_at) {
    const MappedBuffer& buffer = batch.buffers[weight.buffer];
    if (is_refused_ || !placed_.insert(buffer.data + weight.offset).second) {
        return;
    }
    // A page goes with the byte in its middle, so that two tensors never pull at one page.
    constexpr uint64_t page = os::huge_page_bytes;
    const uint64_t bytes =
        (weight.shape[2] - 1) * weight.stride[2] + weight.shape[1] * weight.stride[1];
    const uint64_t end = std::min(weight.offset + bytes, buffer.bytes);
    for (uint64_t middle = align_up(weight.offset + page / 2, page) - page / 2;
         middle < end && !is_refused_; middle += page) {
        const uint64_t start = middle - page / 2;
        is_refused_ = !move_({buffer.data + start, std::min(page, buffer.bytes - start)},
                             node_at(middle - weight.offset));
    }
}

} // namespace hexloom
