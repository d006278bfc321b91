#pragma once

#include <algorithm>
#include <mutex>
#include <vector>

#include "device/exec/run.h"
#include "host/kernels/kernel.h"

namespace hexloom {

/// What lies behind a cache that never evicts, as DMA with source bypass sees it: the bytes that a
/// tensor had when the batch began, and those that were written back since.
///
/// Batches that meet other devices at a fence are not modelled, and nor are tiles, which no command
/// writes. There, memory is what the workers see.
class MemoryModel {
public:
    void begin(const BatchView& batch) {
        modelled_ = std::none_of(batch.commands, batch.commands + batch.header->commands,
                                 [](const Command& command) {
                                     return is<FenceOp>(command) || is<AllReduceOp>(command);
                                 });
        for (uint32_t i = 0; modelled_ && i < batch.header->tensors; ++i) {
            if (batch.tensors[i].tiled != 0) {
                add(batch, i);
            }
        }
        for (uint32_t i = 0; modelled_ && i < batch.header->commands; ++i) {
            add_clean_operands(batch, batch.commands[i]);
        }
    }

    /// Each worker calls this before it starts.
    void enter() { current = this; }

    /// Platform::sync_cache
    static void write_back(const void* at, size_t bytes) {
        const auto* first = static_cast<const uint8_t*>(at);
        const std::lock_guard lock(current->mutex_);
        for (Range& range : current->ranges_) {
            if (const uint8_t *from = at != nullptr ? std::max(first, range.start) : range.start,
                *to = at != nullptr ? std::min(first + bytes, range.end) : range.end;
                from < to && !range.bytes.empty()) {
                std::copy(from, to, range.bytes.begin() + (from - range.start));
            }
        }
    }

    /// Where a bypassing copy reads a piece. Null if it is in no tensor that is known to be clean.
    static const uint8_t* behind(const Piece& piece) {
        const uint8_t* end = piece.data + (piece.rows - 1) * piece.stride + piece.row_bytes;
        for (const Range& range : current->ranges_) {
            if (range.start <= piece.data && end <= range.end) {
                return range.bytes.empty() ? piece.data
                                           : range.bytes.data() + (piece.data - range.start);
            }
        }
        return current->modelled_ ? nullptr : piece.data;
    }

private:
    struct Range {
        const uint8_t* start;
        const uint8_t* end;
        std::vector<uint8_t> bytes;
    };

    static const Kernel& kernel_of(const Command& command) {
        return kernels()[static_cast<size_t>(command.code)];
    }
    template <class Kind> static bool is(const Command& command) {
        return kernel_of(command).op == Meaning(Kind{}).index();
    }

    void add_clean_operands(const BatchView& batch, const Command& command) {
        const auto tensor_of = [&](size_t operand) {
            return read_as<uint32_t>(batch.bytes + command.operands_at + 4 * operand);
        };
        const WrittenBack own =
            kernel_of(command).written_back(batch.bytes + command.params_at, command.phase);
        if (own.workspace) {
            add(batch, command.workspace);
        }
        for (const Operand operand : own.operands) {
            add(batch, tensor_of(operand));
        }
        if (command.cache_use == CacheUse::Clean && is<AttentionOp>(command)) {
            const auto params = read_as<AttentionOp>(batch.bytes + command.params_at);
            add(batch, tensor_of(params.key));
            add(batch, tensor_of(params.value));
        } else if (command.cache_use == CacheUse::Clean && is<MatMulOp>(command)) {
            const auto params = read_as<MatMulOp>(batch.bytes + command.params_at);
            for (size_t i = 0; i < params.part_count; ++i) {
                if (const uint32_t weight = tensor_of(params.parts[i].weight);
                    batch.tensors[weight].tiled == 0) {
                    add(batch, weight);
                }
            }
        }
    }

    void add(const BatchView& batch, uint32_t number) {
        const TensorDesc& tensor = batch.tensors[number];
        const uint8_t* start = batch.buffers[tensor.buffer].data + tensor.offset;
        const uint8_t* end = start + info(tensor.type).bytes;
        for (int axis = 0; axis < 4; ++axis) {
            end += (tensor.shape[axis] / (axis == 0 ? info(tensor.type).block : 1) - 1) *
                   tensor.stride[axis];
        }
        if (std::ranges::none_of(ranges_, [&](const Range& range) {
                return range.start == start && range.end == end;
            })) {
            ranges_.push_back({start, end, {start, tensor.tiled != 0 ? start : end}});
        }
    }

    static inline thread_local MemoryModel* current = nullptr;
    std::mutex mutex_;
    bool modelled_ = false;
    std::vector<Range> ranges_;
};

} // namespace hexloom
