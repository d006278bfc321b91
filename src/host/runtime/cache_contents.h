#pragma once

// What the folder of a weight cache holds, by model. Files with other names are not the cache's,
// and are neither counted nor removed.

#include <functional>

#include "os/folder.h"

namespace hexloom {

/// Longer than it takes to write a large weight. A writer may be suspended, though.
inline constexpr std::chrono::seconds cache_lock_patience{20};

/// The files of one version of a model.
struct CachedModel {
    enum class State : uint8_t {
        Current,
        Changed,    ///< the model has, since
        Missing,    ///< the model is
        Unfinished, ///< being written, or left by a killed process
        Unusable,   ///< damaged, or of another format
        Unknown,    ///< this user may not read the files, or may not look at the model
    };

    std::string family; ///< see CacheLabel
    std::string path;   ///< of the model, if a file tells it
    State state = State::Unusable;
    uint64_t bytes = 0;
    int64_t used = 0; ///< last, in nanoseconds since 1970
    std::vector<std::string> files;

    [[nodiscard]] bool is_stale() const {
        return state != State::Current && state != State::Unknown;
    }
};

class CacheContents {
public:
    /// `folder` is open at `path`, and outlives this. To remove anything, lock it first: then no
    /// file is being written.
    CacheContents(const os::Folder& folder, std::string path);

    /// The one that was used longest ago comes first.
    [[nodiscard]] const std::vector<CachedModel>& models() const { return models_; }
    [[nodiscard]] uint64_t bytes() const;
    /// What the option WEIGHT_CACHE_SIZE comes to.
    [[nodiscard]] uint64_t limit(uint64_t option) const;

    void remove_stale();
    /// Removes models, the one used longest ago first, until at most `bytes` are left. It spares
    /// one family, and those that a process has mapped, whose room would not come free.
    void shrink_to(uint64_t bytes, const std::string& spared_family);
    /// Gives the last failure.
    Result<> clear();

private:
    void identify(CachedModel& model) const;
    [[nodiscard]] bool is_in_use(const CachedModel& model) const;
    Result<> remove_if(const std::function<bool(const CachedModel&)>& is_unwanted);

    const os::Folder& folder_;
    std::string path_;
    std::vector<CachedModel> models_;
};

} // namespace hexloom
