#include "host/runtime/weight_cache.h"

#include <algorithm>

#include "host/runtime/failure.h"

namespace hexloom {
namespace {

/// A smaller weight is not worth the system calls.
constexpr size_t least_mapped_bytes = size_t{64} << 10;
constexpr size_t release_step = size_t{4} << 20;

void copy_weight(Buffer& buffer, uint64_t offset, const Weight& weight,
                 const std::optional<os::MappedFile>& source) {
    uint64_t released = 0;
    const auto progress = [&](uint64_t done) {
        if (done - released >= release_step) {
            buffer.memory().expect_writes(offset + done);
            if (source) {
                source->release(released, done);
            }
            released = done;
        }
    };
    if (weight.matrices) {
        buffer.write_tiled(offset, *weight.matrices, weight.bytes.data(), std::ref(progress));
        return;
    }
    buffer.prepare_write(offset, weight.bytes.size());
    for (uint64_t at = 0; at < weight.bytes.size(); at += release_step) {
        const size_t count = std::min(release_step, weight.bytes.size() - at);
        buffer.write(offset + at, weight.bytes.subspan(at, count));
        progress(at + count);
    }
}

} // namespace

void load_weight(Buffer& buffer, uint64_t offset, Weight weight, WeightCache* cache) {
    if (weight.matrices && !attempt([&] { buffer.make_room(*weight.matrices); })) {
        weight.matrices.reset(); // it is tiled at its first use, where a failure can be reported
    }
    if (weight.bytes.size() < least_mapped_bytes) {
        copy_weight(buffer, offset, weight, std::nullopt);
        return;
    }
    const std::optional<os::MappedFile> source = os::MappedFile::behind(weight.bytes);
    bool is_loaded = false;
    attempt([&] {
        using enum WeightCache::Outcome;
        const auto entry = source && cache != nullptr
                               ? cache->entry_of(buffer, offset, weight, *source)
                               : std::nullopt;
        is_loaded = entry && cache->load(*entry) == Mapped;
        if (entry && !is_loaded && cache->prepare_to_save(*entry)) {
            copy_weight(buffer, offset, weight, source);
            is_loaded = true;
            cache->save(*entry);
            // The first process shares the cache's pages too.
            is_loaded = cache->load(*entry) != Damaged;
        }
    });
    if (!is_loaded) {
        buffer.memory().expect_writes(offset);
        copy_weight(buffer, offset, weight, source);
    }
    if (source) {
        source->release(0, weight.bytes.size());
    }
}

} // namespace hexloom
