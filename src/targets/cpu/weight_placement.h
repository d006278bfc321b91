#pragma once

// On a machine with several NUMA nodes, weights move to the node of the worker that reads them. The
// batch decides, since only it says which tensors share a matmul, and how many workers there are.

#include <functional>
#include <span>
#include <unordered_set>

#include "device/exec/decode.h"
#include "os/topology.h"

namespace hexloom {

class WeightPlacement {
public:
    using Move = std::function<bool(std::span<const uint8_t> bytes, uint32_t node)>;

    explicit WeightPlacement(Move move = os::move_to_node) : move_(std::move(move)) {}

    /// Moves those weights of the batch that it has not met before, a huge page at a time. `nodes`
    /// has each worker's. After one refusal it moves nothing more.
    void place(const BatchView& batch, std::span<const uint32_t> nodes);

private:
    /// node_at(offset) says where a byte of the tensor belongs.
    void place(const BatchView& batch, const TensorDesc& weight,
               const std::function<uint32_t(uint64_t)>& node_at);

    Move move_;
    std::unordered_set<const uint8_t*> placed_;
    bool is_refused_ = false;
};

} // namespace hexloom
