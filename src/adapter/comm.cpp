// The all-reduce of ggml's tensor split.

#include "adapter/backend.h"
#include "adapter/guard.h"
#include "adapter/habits.h"
#include "adapter/registry.h"
#include "diagnostics/log.h"
#include "host/runtime/communicator.h"

namespace hexloom::ggml {
namespace {

struct Context {
    std::vector<Backend*> backends;
    std::unique_ptr<Communicator> communicator;
    bool has_refused = false;
};

/// The tensor with its readers, if its sum need only reach those; else with none.
EarlierNode with_readers(const Backend& backend, const ggml_tensor& tensor) {
    const bool known = backend.last.tensor == &tensor && tensor.view_src == nullptr &&
                       (tensor.flags & GGML_TENSOR_FLAG_OUTPUT) == 0 &&
                       backend.device.options.all_reduce == AllReduceMode::Fused;
    return {&tensor, known ? backend.last.uses : 0};
}

Result<> all_reduce(Context& context, std::span<ggml_tensor* const> tensors) {
    std::vector<Share> shares;
    for (const ggml_tensor* tensor : tensors) {
        Backend& backend = *context.backends[shares.size()];
        const BufferState* state = state_on(backend.device, *tensor);
        if (state == nullptr || !type_of(tensor->type)) {
            return error("'{}' is not a tensor of {}", tensor->name, backend.device.name);
        }
        Share& share = shares.emplace_back(
            Share{state->buffer.get(), view_of(*tensor, 0), tensor->name, !is_computed(*tensor)});
        share.view.offset = offset_of(*tensor, *state);
        backend.summed = with_readers(backend, *tensor);
        share.key.add(state->identity);
        share.key.add(reinterpret_cast<uintptr_t>(tensor));
        share.key.add(backend.summed.uses);
    }
    return context.communicator->all_reduce(std::move(shares));
}

} // namespace

void* comm_init(ggml_backend_t* backends, size_t count) {
    return guarded<void*>(nullptr, [&]() -> void* {
        auto context = std::make_unique<Context>();
        std::vector<Stream*> streams;
        for (ggml_backend_t backend : std::span(backends, count)) {
            context->backends.push_back(own_backend(backend));
            streams.push_back(stream_of(backend));
            if (streams.back() != nullptr) {
                static_cast<DeviceEntry*>(backend->device->context)->has_been_split = true;
            }
        }
        Result<std::unique_ptr<Communicator>> communicator = Communicator::make(streams);
        if (!communicator) {
            log(LogLevel::Info, "all-reduce goes by copies: {}", communicator.error().message);
            return nullptr;
        }
        divide_threads(streams);
        context->communicator = std::move(*communicator);
        return context.release();
    });
}

bool comm_all_reduce(void* context, ggml_tensor** tensors) {
    return guarded(false, [&] {
        Context& own = *static_cast<Context*>(context);
        if (ggml_is_empty(tensors[0])) {
            return true;
        }
        const Result<> queued = all_reduce(own, {tensors, own.backends.size()});
        if (!queued && !std::exchange(own.has_refused, true)) {
            log(LogLevel::Info, "an all-reduce goes by copies: {}", queued.error().message);
        }
        return static_cast<bool>(queued);
    });
}

void comm_free(void* context) { delete static_cast<Context*>(context); }

} // namespace hexloom::ggml
