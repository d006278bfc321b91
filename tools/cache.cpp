// hexloom cache: what the weight cache holds, and a way to empty it.

#include <iostream>

#include "commands.h"
#include "format.h"
#include "host/options/options.h"
#include "host/runtime/cache_contents.h"

namespace hexloom::tools {
namespace {

/// By CachedModel::State.
constexpr const char* state_names[] = {"current",    "changed",  "missing",
                                       "unfinished", "unusable", "no access"};

void list_cache(const CacheContents& contents, const Options& options) {
    const std::vector<CachedModel>& models = contents.models();
    for (auto model = models.rbegin(); model != models.rend(); ++model) {
        std::cout << text("{:>10}  {:<10}  {}\n", size_in_words(model->bytes),
                          state_names[static_cast<size_t>(model->state)],
                          printable(model->path.empty() ? model->family : model->path));
    }
    std::cout << text("{} holds {}, and its limit is {}.\n", options.weight_cache,
                      size_in_words(contents.bytes()),
                      size_in_words(contents.limit(options.weight_cache_bytes)));
}

} // namespace

ExitCode cache(const std::string& folder_name, bool clear) {
    const auto environment = [&](const char* name) {
        const std::string_view variable = name;
        if (variable == "HEXLOOM_WEIGHT_CACHE" && !folder_name.empty()) {
            return folder_name.c_str();
        }
        const bool matters = variable.find("WEIGHT_CACHE") != std::string_view::npos;
        return matters ? static_cast<const char*>(std::getenv(name)) : nullptr;
    };
    const Options options = HEXLOOM_TRY(read_options(environment));
    const std::string& path = options.weight_cache;
    if (path.empty()) {
        return error("there is no weight cache: set HEXLOOM_WEIGHT_CACHE, or give --folder");
    }
    os::Folder folder(path);
    if (folder.is_missing()) {
        std::cout << path << " holds nothing: it has not been made yet.\n";
        return 0;
    }
    HEXLOOM_TRY(folder.opened().reworded("cannot open {}: {}", path));
    if (clear && !folder.lock(cache_lock_patience)) {
        return error("another process keeps {} locked", path);
    }
    CacheContents contents(folder, path);
    if (!clear) {
        list_cache(contents, options);
        return 0;
    }
    const uint64_t before = contents.bytes();
    if (const Result<> cleared = contents.clear(); !cleared) {
        return error("cannot remove {}", printable(cleared.error().message));
    }
    std::cout << text("Removed {} from {}.\n", size_in_words(before), path);
    return 0;
}

} // namespace hexloom::tools
