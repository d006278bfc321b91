#include "host/runtime/cache_contents.h"

#include <algorithm>
#include <map>

#include "host/runtime/cache_file.h"
#include "os/path.h"

namespace hexloom {

CacheContents::CacheContents(const os::Folder& folder, std::string path)
    : folder_(folder), path_(std::move(path)) {
    std::map<std::pair<std::string, bool>, CachedModel> found;
    for (os::Folder::Item& file : folder_.files()) {
        if (const std::optional<CacheFileName> name = parse_cache_file_name(file.name)) {
            CachedModel& model = found[{name->family, name->is_partial}];
            model.bytes += file.status.bytes;
            model.used = std::max(model.used, file.status.changed);
            model.files.push_back(std::move(file.name));
        }
    }
    for (auto& [key, model] : found) {
        model.family = key.first;
        if (key.second) {
            model.state = CachedModel::State::Unfinished;
        } else {
            identify(model);
        }
        models_.push_back(std::move(model));
    }
    std::ranges::sort(models_, {}, &CachedModel::used);
}

void CacheContents::identify(CachedModel& model) const {
    using enum CachedModel::State;
    for (const std::string& name : model.files) {
        const os::File file(path_ + "/" + name);
        const std::optional<CacheLabel> label = label_of(file);
        if (!file.is_open()) {
            model.state = Unknown;
        } else if (label && label->family() == model.family) {
            model.path = label->model;
            if (const std::optional<os::FileStatus> now = os::status_of(model.path.c_str())) {
                model.state = ModelVersion::of(*now) == label->trailer.model ? Current : Changed;
            } else {
                std::error_code ignored;
                model.state =
                    status_known(std::filesystem::status(os::path_from(model.path), ignored))
                        ? Missing
                        : Unknown;
            }
            return;
        }
    }
}

uint64_t CacheContents::bytes() const {
    uint64_t sum = 0;
    for (const CachedModel& model : models_) {
        sum += model.bytes;
    }
    return sum;
}

uint64_t CacheContents::limit(uint64_t option) const {
    return option != 0 ? option : (folder_.free_bytes() + bytes()) / 2;
}

bool CacheContents::is_in_use(const CachedModel& model) const {
    return std::ranges::any_of(model.files, [&](const std::string& name) {
        return os::File(path_ + "/" + name).is_held();
    });
}

Result<> CacheContents::remove_if(const std::function<bool(const CachedModel&)>& is_unwanted) {
    Result<> outcome = Done{};
    for (CachedModel& model : models_) {
        if (!is_unwanted(model)) {
            continue;
        }
        std::erase_if(model.files, [&](const std::string& name) {
            const Result<> removed = folder_.remove(name);
            outcome = removed ? outcome : error("{}: {}", name, removed.error().message);
            return static_cast<bool>(removed);
        });
        model.bytes = model.files.empty() ? 0 : model.bytes;
    }
    std::erase_if(models_, [](const CachedModel& model) { return model.files.empty(); });
    return outcome;
}

// What cannot be removed still counts towards the limit.

void CacheContents::remove_stale() { static_cast<void>(remove_if(&CachedModel::is_stale)); }

void CacheContents::shrink_to(uint64_t bytes, const std::string& spared_family) {
    static_cast<void>(remove_if([&](const CachedModel& model) {
        return this->bytes() > bytes && model.family != spared_family && !is_in_use(model);
    }));
}

Result<> CacheContents::clear() {
    return remove_if([](const CachedModel&) { return true; });
}

} // namespace hexloom
