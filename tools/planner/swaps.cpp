#include "swaps.h"

#include "batch/address_window.h"

namespace hexloom::tools {
namespace {

struct CountingMapper {
    uint64_t unmapped = 0;

    static uint32_t map(int32_t /*descriptor*/, uint32_t /*bytes*/) { return 1; }
    void unmap(const Mapping& /*mapping*/) { ++unmapped; }
};

} // namespace

void SwapCounter::add(const Submission& submission) {
    std::vector<Used>& batch = batches_.emplace_back();
    for (const Memory* memory : submission.buffers) {
        const auto next = static_cast<int32_t>(descriptors_.size());
        batch.push_back({descriptors_.try_emplace(memory, next).first->second, memory->size()});
    }
}

uint64_t SwapCounter::swaps(uint64_t window_bytes) const {
    constexpr uint64_t runs = 8;
    CountingMapper mapper;
    const auto window = std::make_unique<AddressWindow>();
    window->set_room(window_bytes);
    for (uint64_t run = 0; run <= runs; ++run) {
        mapper.unmapped = run == 1 ? 0 : mapper.unmapped; // the first fills the window
        for (std::vector<Used> batch : batches_) {
            window->bring(mapper, batch.data(), static_cast<uint32_t>(batch.size()));
        }
    }
    return ceil_div(mapper.unmapped, runs);
}

} // namespace hexloom::tools
