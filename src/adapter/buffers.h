#pragma once

#include "adapter/version.h"
#include "host/runtime/stream.h"
#include "host/runtime/weight_cache.h"

namespace hexloom::ggml {

/// What lies behind one of our ggml buffers.
struct BufferState {
    SharedDevice& device;
    std::unique_ptr<Buffer> buffer;
    bool is_host;
    uint64_t identity; ///< never used again, as an address may be
};

/// Null if the buffer is not one of ours.
const BufferState* state_of(ggml_backend_buffer_t buffer);
/// Null unless the tensor has its place in a buffer of the device.
const BufferState* state_on(const SharedDevice& device, const ggml_tensor& tensor);
/// Where a tensor starts in the buffer that it lies in.
uint64_t offset_of(const ggml_tensor& tensor, const BufferState& state);

/// A device has two. The default type holds tiles. The host type stays plain, so that ggml's CPU
/// backend and the device can both use it in place.
class BufferType {
public:
    BufferType(SharedDevice& device, ggml_backend_dev_t handle, bool is_host);
    BufferType(const BufferType&) = delete;
    BufferType& operator=(const BufferType&) = delete;

    ggml_backend_buffer_type handle{};
    Slack slack{};
    SharedDevice& device;
    const std::string name;
    const bool is_host;
    std::optional<WeightCache> weight_cache;
};

} // namespace hexloom::ggml
