#include "targets/hexagon/host/attachments.h"

namespace hexloom::npu {
namespace {

Error cannot_map(const Block& block, const Error& cause) {
    return error("cannot map {} KiB: {}", block.bytes >> 10, cause.message);
}

} // namespace

Result<> Attachments::attach(const SharedBlock& block) {
    const auto [entry, is_new] = addresses_.try_emplace(block);
    if (const Result<> attached = is_new ? transport_.attach(*block) : Done{}; !attached) {
        addresses_.erase(entry);
        return cannot_map(*block, attached.error());
    }
    return Done{};
}

Result<uint32_t> Attachments::pin(const SharedBlock& block) {
    HEXLOOM_TRY(attach(block));
    uint32_t& address = addresses_[block];
    if (address == 0) {
        const Result<Reply> reply =
            transport_.call(MapRequest{block->descriptor, static_cast<uint32_t>(block->bytes)});
        if (!reply || reply->problem != Problem::None) {
            return cannot_map(*block, reply ? explain(reply->problem) : reply.error());
        }
        address = reply->address;
    }
    return address;
}

void Attachments::forget(const SharedBlock& block) {
    if (const auto entry = addresses_.extract(block)) {
        // If the process is gone, so is the mapping, and the next batch will tell.
        static_cast<void>(transport_.call(
            UnmapRequest{block->descriptor, entry.mapped(), static_cast<uint32_t>(block->bytes)}));
        transport_.detach(*block);
    }
}

void Attachments::clear() {
    while (!addresses_.empty()) {
        forget(SharedBlock(addresses_.begin()->first));
    }
}

} // namespace hexloom::npu
