#pragma once

// A file of the weight cache: a weight, the path of its model, and a trailer. docs/memory.md has
// the format.

#include "os/file.h"

namespace hexloom {

/// What tells one state of a model's file from another.
struct ModelVersion {
    uint64_t device = 0;
    uint64_t inode = 0;
    uint64_t bytes = 0;
    int64_t modified = 0;
    int64_t changed = 0;

    static ModelVersion of(const os::FileStatus& status) {
        return {status.device, status.inode, status.bytes, status.modified, status.changed};
    }
    bool operator==(const ModelVersion&) const = default;
};

struct CacheTrailer {
    char magic[8] = {'H', 'E', 'X', 'L', 'O', 'O', 'M', 'W'};
    uint64_t version = 2;
    ModelVersion model;
    uint64_t offset = 0; ///< of the weight in the model's file
    uint64_t bytes = 0;
    uint64_t layout = 0;   ///< a hash of its shape, and of where a tile holds each field
    uint64_t contents = 0; ///< a hash of a few of its bytes, or of all
    uint64_t path_bytes = 0;
    /// The cache file's own time of modification, in seconds. Any later write changes that time.
    int64_t sealed = 0;
};

/// All that a file's weight was made from.
struct CacheLabel {
    std::string model; ///< its path
    CacheTrailer trailer;

    [[nodiscard]] uint64_t file_bytes() const {
        return trailer.bytes + model.size() + sizeof trailer;
    }
    /// What the names of all files of this version of the model begin with.
    [[nodiscard]] std::string family() const;
    [[nodiscard]] std::string file_name() const;
};

/// Nothing unless the file is of this format, whole, and untouched since it was written.
std::optional<CacheLabel> label_of(const os::File& file);

/// Whether it has that label, but for `sealed`.
bool holds(const os::File& file, const CacheLabel& wanted);

struct CacheFileName {
    std::string family;
    bool is_partial; ///< it is being written, or its writer was killed
};

/// Nothing for a name that the cache does not give.
std::optional<CacheFileName> parse_cache_file_name(std::string_view name);

} // namespace hexloom
