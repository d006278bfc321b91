#include "host/profile/profile_store.h"

#include <ctime>

#include "base/hash.h"
#include "diagnostics/log.h"
#include "os/folder.h"

namespace hexloom {

std::string digest_of(std::string bytes) {
    Hash hash;
    hash.add(bytes.size());
    bytes.resize(align_up(bytes.size(), 8));
    hash.add_words(bytes.data(), bytes.size());
    return text("{:016x}", hash.value());
}

std::string profile_path(const std::string& folder, const ProfileKey& key) {
    return text(
        "{}/{}.json", folder,
        digest_of(text("{}\n{}\n{}\n{}", key.hexloom, key.chip, key.firmware, key.settings)));
}

std::optional<DeviceProfile> load_profile(const std::string& folder, const ProfileKey& key) {
    const std::string path = profile_path(folder, key);
    const std::string bytes = folder.empty() ? "" : os::contents_of(path, max_profile_bytes + 1);
    if (bytes.empty()) {
        return std::nullopt;
    }
    Result<DeviceProfile> profile = parse_profile(bytes);
    if (!profile || profile->key != key) {
        log(LogLevel::Info, "the profile '{}' {}", path,
            profile ? "is that of another device" : profile.error().message);
        return std::nullopt;
    }
    return std::move(*profile);
}

Result<> store_profile(const std::string& folder, const DeviceProfile& profile) {
    if (folder.empty()) {
        return error("HEXLOOM_PROFILE_DIR names no folder");
    }
    HEXLOOM_TRY(os::make_folders(folder, 0700).reworded("cannot make '{}': {}", folder));
    const std::string json = profile_as_json(profile);
    return os::write_atomically(profile_path(folder, profile.key),
                                {.parts = {os::bytes_of(json)},
                                 .permissions = 0600,
                                 .modified_seconds = std::time(nullptr)});
}

} // namespace hexloom
