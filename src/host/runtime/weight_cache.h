#pragma once

// The option WEIGHT_CACHE: a folder with a file for each weight, in the layout that the kernels
// read. Its members may run out of memory, and the caller then does without it.

#include "host/options/options.h"
#include "host/runtime/buffer.h"
#include "host/runtime/cache_file.h"
#include "os/mapped_file.h"

namespace hexloom {

namespace os {
class Folder;
}

/// A whole weight, as the host program hands it over.
struct Weight {
    std::span<const uint8_t> bytes;
    std::optional<Matrices> matrices; ///< if it is to be tiled
};

/// The caller serialises its use.
class WeightCache {
public:
    explicit WeightCache(Options options) : options_(std::move(options)) {}

    /// A weight, and its place in a buffer.
    struct Entry {
        Buffer& buffer;
        uint64_t offset;
        const Weight& weight;
        CacheLabel label;
        uint32_t permissions; ///< for its file
        bool trusts_times;    ///< else the label has a hash of all its bytes
    };

    /// Nothing for a weight that cannot be cached. The first weight of a model marks that as used,
    /// and has the folder cleaned.
    std::optional<Entry> entry_of(Buffer& buffer, uint64_t offset, const Weight& weight,
                                  const os::MappedFile& source);

    enum class Outcome : uint8_t { Mapped, Missing, Damaged };

    /// Maps the weight into the buffer, if the cache has it. `Damaged` means that the mapping
    /// failed halfway, and the buffer's bytes there are undefined.
    Outcome load(const Entry& entry);
    /// Whether a weight that is copied from now on can be saved: any later change to its model
    /// will show.
    bool prepare_to_save(const Entry& entry);
    /// Saves a weight that has been written to the buffer. The first failure for a model gets a
    /// warning, and no more of that model is saved.
    void save(const Entry& entry);

private:
    /// The model whose weights are being loaded.
    struct Model {
        std::string family;
        bool trusts_times = false;
        bool is_marked = false;
        bool is_flushed = false;
        bool has_failed = false;
    };
    /// Of the folder, as this process left it.
    struct Tally {
        int64_t stamp = 0;
        uint64_t bytes = 0;
        uint64_t limit = 0;
    };

    [[nodiscard]] std::string path_of(const Entry& entry) const;
    [[nodiscard]] bool believes(const os::File& file, const Entry& entry) const;
    /// Leaves room for `bytes` more within the limit, if it can. The folder is locked.
    void clean(const os::Folder& folder, uint64_t bytes);
    Result<> write(const Entry& entry);

    Options options_;
    Model model_;
    Tally tally_;
    std::string last_warning_;
};

/// Writes a weight to a buffer. If it comes from a mapped file, the file's pages are released as
/// they are copied, so that the process holds it once; and `cache`, if not null, is used.
/// It cannot fail. Where the buffer expects the weight, only the cache allocates.
void load_weight(Buffer& buffer, uint64_t offset, Weight weight, WeightCache* cache);

} // namespace hexloom
