#include "host/runtime/cache_file.h"

#include <cstring>

#include "base/hash.h"

namespace hexloom {
namespace {

static_assert(sizeof(CacheTrailer) == 104);

constexpr std::string_view weight_suffix = ".weight";

/// Takes a dash and a hexadecimal number off the end. Returns how many digits that had.
size_t take_number(std::string_view& name) {
    const size_t dash = name.find_last_not_of("0123456789abcdef");
    if (dash == std::string_view::npos || name[dash] != '-') {
        return 0;
    }
    const size_t digits = name.size() - dash - 1;
    name = name.substr(0, dash);
    return digits;
}

} // namespace

std::string CacheLabel::family() const {
    Hash hash;
    for (const char c : model) {
        hash.add(static_cast<uint8_t>(c));
    }
    hash.add_words(&trailer.model, sizeof trailer.model);
    return text("{}-{:016x}", model.substr(model.rfind('/') + 1, 128), hash.value());
}

std::string CacheLabel::file_name() const {
    return text("{}-{:x}-{:x}{}", family(), trailer.offset, trailer.bytes, weight_suffix);
}

std::optional<CacheLabel> label_of(const os::File& file) {
    constexpr int64_t second = 1000000000;
    const CacheTrailer blank;
    CacheLabel label;
    CacheTrailer& trailer = label.trailer;
    if (!file.is_open() || file.status().bytes < sizeof trailer) {
        return std::nullopt;
    }
    const uint64_t body = file.status().bytes - sizeof trailer;
    if (!file.read(body, {reinterpret_cast<uint8_t*>(&trailer), sizeof trailer}) ||
        std::memcmp(&trailer, &blank, offsetof(CacheTrailer, model)) != 0 || trailer.bytes > body ||
        trailer.path_bytes != body - trailer.bytes || trailer.path_bytes > os::max_path_bytes ||
        file.status().modified % second != 0 || file.status().modified / second != trailer.sealed) {
        return std::nullopt;
    }
    label.model.resize(trailer.path_bytes);
    const std::span path(reinterpret_cast<uint8_t*>(label.model.data()), label.model.size());
    return file.read(trailer.bytes, path) ? std::optional(std::move(label)) : std::nullopt;
}

bool holds(const os::File& file, const CacheLabel& wanted) {
    const std::optional<CacheLabel> found = label_of(file);
    return found && found->model == wanted.model &&
           std::memcmp(&found->trailer, &wanted.trailer, offsetof(CacheTrailer, sealed)) == 0;
}

std::optional<CacheFileName> parse_cache_file_name(std::string_view name) {
    const std::optional<std::string_view> meant = os::name_when_written(name);
    name = meant.value_or(name);
    if (!name.ends_with(weight_suffix)) {
        return std::nullopt;
    }
    name.remove_suffix(weight_suffix.size());
    for (int number = 0; number < 2; ++number) {
        if (take_number(name) == 0) {
            return std::nullopt;
        }
    }
    CacheFileName parsed{std::string(name), meant.has_value()};
    return take_number(name) == 16 ? std::optional(std::move(parsed)) : std::nullopt;
}

} // namespace hexloom
