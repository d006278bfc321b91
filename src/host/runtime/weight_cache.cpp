#include "host/runtime/weight_cache.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <utility>

#include "base/hash.h"
#include "batch/weight_tiles.h"
#include "diagnostics/log.h"
#include "host/runtime/cache_contents.h"
#include "os/pages.h"

namespace hexloom {
namespace {

constexpr int64_t second = 1000000000;

int64_t nanoseconds_since_1970() {
    return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

uint64_t hash_of_layout(const std::optional<Matrices>& matrices) {
    if (!matrices) {
        return 0;
    }
    Hash hash;
    for (const uint64_t word : {matrices->columns, matrices->rows, matrices->count,
                                uint64_t{info(matrices->type).block}}) {
        hash.add(word);
    }
    for (const size_t row : {size_t{0}, size_t{tile_rows - 1}}) {
        for_each_field(matrices->type, row, [&](size_t in_block, size_t in_tile, size_t bytes) {
            hash.add(in_block << 40 | in_tile << 8 | bytes);
        });
    }
    return hash.value();
}

/// Of all the bytes, or only of their start, middle and end, which spares reading the model.
uint64_t hash_of_contents(std::span<const uint8_t> bytes, bool only_a_sample) {
    const size_t piece = std::min<size_t>(256, bytes.size());
    Hash hash;
    for (const size_t at : {size_t{0}, (bytes.size() - piece) / 2, bytes.size() - piece}) {
        hash.add_words(&bytes[at], piece);
    }
    if (!only_a_sample) {
        constexpr size_t lanes = 4; // whose products do not wait for each other
        Hash parts[lanes];
        for (size_t at = 0; at + 8 * lanes <= bytes.size(); at += 8 * lanes) {
#pragma GCC unroll 4
            for (size_t lane = 0; lane < lanes; ++lane) {
                parts[lane].add(read_as<uint64_t>(&bytes[at + 8 * lane]));
            }
        }
        for (const Hash& part : parts) {
            hash.add(part.value());
        }
    }
    return hash.value();
}

/// A file's times advance in ticks, so one that was changed within the last tick could change again
/// unnoticed. Where times have no fraction, a tick may be two seconds.
bool may_still_change(const ModelVersion& model) {
    const int64_t tick = model.changed % second == 0 ? 2 * second : second / 50;
    return std::abs(nanoseconds_since_1970() - model.changed) < tick;
}

/// Whether the model is still as the label says.
bool is_unchanged(const WeightCache::Entry& entry) {
    const CacheTrailer& trailer = entry.label.trailer;
    const std::optional<os::FileStatus> now = os::status_of(entry.label.model.c_str());
    return now && ModelVersion::of(*now) == trailer.model &&
           hash_of_contents(entry.weight.bytes, entry.trusts_times) == trailer.contents;
}

template <class T> std::span<const uint8_t> raw_bytes(std::span<T> objects) {
    return {reinterpret_cast<const uint8_t*>(objects.data()), objects.size_bytes()};
}

} // namespace

std::optional<WeightCache::Entry> WeightCache::entry_of(Buffer& buffer, uint64_t offset,
                                                        const Weight& weight,
                                                        const os::MappedFile& source) {
    if (!source.status || offset % os::page_bytes() != 0 ||
        weight.bytes.size() < os::page_bytes() || !buffer.memory().accept_mappings()) {
        return std::nullopt;
    }
    CacheLabel label{source.path,
                     {.model = ModelVersion::of(*source.status),
                      .offset = source.offset,
                      .bytes = weight.bytes.size(),
                      .layout = hash_of_layout(weight.matrices),
                      .path_bytes = std::string_view(source.path).size()}};
    if (std::string family = label.family(); family != model_.family) {
        model_ = {std::move(family), os::File(label.model).times_follow_mappings()};
        os::Folder folder(options_.weight_cache);
        if (folder.opened() && folder.lock({})) { // whoever has the lock cleans it too
            clean(folder, 0);
        }
    }
    label.trailer.contents = hash_of_contents(weight.bytes, model_.trusts_times);
    const uint32_t others = options_.shares_weight_cache ? source.status->permissions & 0044 : 0;
    return Entry{buffer, offset, weight, std::move(label), 0600 | others, model_.trusts_times};
}

std::string WeightCache::path_of(const Entry& entry) const {
    return options_.weight_cache + "/" + entry.label.file_name();
}

bool WeightCache::believes(const os::File& file, const Entry& entry) const {
    return holds(file, entry.label) && (options_.shares_weight_cache || file.is_own());
}

WeightCache::Outcome WeightCache::load(const Entry& entry) {
    const os::File file(path_of(entry));
    if (!believes(file, entry)) {
        return Outcome::Missing;
    }
    if (file.is_own() && file.status().permissions != entry.permissions) {
        file.set_permissions(entry.permissions);
    }
    if (!std::exchange(model_.is_marked, true)) {
        file.touch();
    }
    if (entry.weight.matrices) {
        entry.buffer.assume_tiled(entry.offset, *entry.weight.matrices);
    } else {
        entry.buffer.prepare_write(entry.offset, entry.weight.bytes.size());
    }
    // The last page may hold another tensor too, so that part is copied.
    const std::span to(entry.buffer.memory().data() + entry.offset, entry.weight.bytes.size());
    const size_t whole_pages = to.size() / os::page_bytes() * os::page_bytes();
    if (file.map_over(to.first(whole_pages)) && file.read(whole_pages, to.subspan(whole_pages))) {
        return Outcome::Mapped;
    }
    return Outcome::Damaged;
}

bool WeightCache::prepare_to_save(const Entry& entry) {
    if (model_.has_failed || may_still_change(entry.label.trailer.model)) {
        return false;
    }
    // A page that another program has written through a mapping could be written again unnoticed.
    model_.is_flushed =
        model_.is_flushed || !entry.trusts_times || os::File(entry.label.model).flush();
    return model_.is_flushed;
}

void WeightCache::clean(const os::Folder& folder, uint64_t bytes) {
    CacheContents contents(folder, options_.weight_cache);
    contents.remove_stale();
    const uint64_t limit = contents.limit(options_.weight_cache_bytes);
    if (bytes <= limit) {
        contents.shrink_to(limit - bytes, model_.family);
    }
    contents.shrink_to(limit, {}); // in case the limit was lowered after this model was saved
    tally_ = {0, contents.bytes(), limit};
}

Result<> WeightCache::write(const Entry& entry) {
    HEXLOOM_TRY(
        os::make_folders(options_.weight_cache, options_.shares_weight_cache ? 0777 : 0700));
    os::Folder folder(options_.weight_cache);
    HEXLOOM_TRY(folder.opened());
    if (!folder.lock(cache_lock_patience)) {
        return error("another process keeps it locked");
    }
    const std::string path = path_of(entry);
    // If another process has been quicker, both must map its file to share the pages.
    if (believes(os::File(path), entry)) {
        return Done{};
    }
    if (os::status_of(path.c_str())) {
        if (const os::File file(path);
            !file.is_open() || (!file.is_own() && !options_.shares_weight_cache)) {
            return error("its files of this model are another user's; to share them, both must set "
                         "HEXLOOM_WEIGHT_CACHE_SHARED=1");
        }
        HEXLOOM_TRY(folder.remove(entry.label.file_name()));
    }
    const uint64_t bytes = entry.label.file_bytes();
    if (!folder.is_stamped(tally_.stamp) || tally_.bytes + bytes > tally_.limit) {
        clean(folder, bytes);
    }
    if (tally_.bytes + bytes > tally_.limit) {
        return error("the models in use fill its limit of {} MiB; raise HEXLOOM_WEIGHT_CACHE_SIZE",
                     tally_.limit >> 20);
    }
    CacheTrailer trailer = entry.label.trailer;
    trailer.sealed = nanoseconds_since_1970() / (2 * second) * 2 - 2; // even, and in the past
    Result<> written = os::write_atomically(
        path, {.parts = {{entry.buffer.memory().data() + entry.offset, trailer.bytes},
                         raw_bytes(std::span(entry.label.model)),
                         raw_bytes(std::span(&trailer, 1))},
               .permissions = entry.permissions,
               .modified_seconds = trailer.sealed});
    if (written) {
        tally_.bytes += bytes;
        tally_.stamp = folder.stamp();
    }
    return written;
}

void WeightCache::save(const Entry& entry) {
    const Result<> written = is_unchanged(entry) ? write(entry) : Done{};
    model_.has_failed = !written;
    // The files of a split model would all give the same reason.
    if (!written && written.error().message != last_warning_) {
        last_warning_ = written.error().message;
        log(LogLevel::Warning,
            "cannot write to HEXLOOM_WEIGHT_CACHE '{}', so weights stay in this process's own "
            "memory: {}",
            options_.weight_cache, last_warning_);
    }
}

} // namespace hexloom
