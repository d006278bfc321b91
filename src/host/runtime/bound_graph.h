#pragma once

#include <algorithm>
#include <functional>
#include <memory>

#include "host/graph/graph.h"
#include "host/runtime/buffer.h"

namespace hexloom {

/// What a graph leaves for others to read. After a failure those bytes would still hold an earlier
/// graph's results, and ggml cannot always pass the error on. So they are overwritten.
struct Results {
    struct Tensor {
        std::span<uint8_t> bytes;
        bool is_index;

        /// Floats of every width become NaN. Integers become 0, because ggml's CPU backend aborts
        /// on an index that is out of range.
        void invalidate() const { std::ranges::fill(bytes, is_index ? 0 : 0xFF); }
    };

    std::vector<Tensor> tensors;
    /// The host program has flagged one as an output, so it is about to wait for them.
    bool has_output = false;

    void invalidate() const { std::ranges::for_each(tensors, &Tensor::invalidate); }
};

/// How a graph uses ranges that were tiled once and are kept plain. Most graphs have none.
struct UntiledUses {
    struct Place {
        Buffer* buffer;
        uint64_t offset;
        uint64_t bytes;
    };

    std::vector<Place> as_weights;
    std::vector<Place> as_plain_bytes;

    /// Tells the buffers of one more run. Returns whether tiles are now due somewhere.
    [[nodiscard]] bool count() const;
};

/// A graph, and the buffers that its values lie in.
struct BoundGraph {
    Graph graph;
    std::vector<Buffer*> buffers;
    /// The value that an all-reduce has just been asked for, if all its readers are in this graph.
    std::optional<ValueId> consumed_sum;
    Results results; ///< needed only for a device with a queue
    /// Its last op is a matmul that every rank of an all-reduce may have been given whole.
    bool may_share_head = false;
    std::shared_ptr<const BoundGraph> head; ///< its last op, if that runs apart; see output_head.h
    UntiledUses untiled;                    ///< found by settle_layouts

    /// A buffer's position in `buffers`, to which it is added if it is new.
    uint32_t slot_of(Buffer& buffer) {
        const auto slot = std::ranges::find(buffers, &buffer) - buffers.begin();
        if (slot == std::ssize(buffers)) {
            buffers.push_back(&buffer);
            graph.buffer_bytes.push_back(buffer.memory().size());
        }
        return static_cast<uint32_t>(slot);
    }

    ValueId add_value(const std::string& name, Buffer& buffer, uint64_t offset, uint64_t bytes) {
        graph.values.push_back(
            {.name = name, .bytes = bytes, .buffer = slot_of(buffer), .offset = offset});
        return static_cast<ValueId>(graph.values.size() - 1);
    }
};

using ImportGraph = std::function<Result<BoundGraph>()>;

/// Makes the layout of the buffers and the views of the graph agree: weights become tiles, and
/// anything that is used in another way becomes plain. It stops before it would move the bytes
/// of a buffer that `is_busy`, and returns that buffer; it may then be called again.
const Buffer* settle_layouts(BoundGraph& bound, bool tile_at_first_use,
                             const std::function<bool(const Buffer&)>& is_busy = {});

} // namespace hexloom
