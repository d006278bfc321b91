#pragma once

// The folder of profiles has a file for each ProfileKey. An empty name stands for no folder.

#include "host/profile/device_profile.h"

namespace hexloom {

std::string profile_path(const std::string& folder, const ProfileKey& key);

/// Nothing if there is none that is whole, and has that key.
std::optional<DeviceProfile> load_profile(const std::string& folder, const ProfileKey& key);

/// Other programs see the old file or the new one, and never a part.
Result<> store_profile(const std::string& folder, const DeviceProfile& profile);

/// Sixteen hexadecimal digits, which are the same on every machine.
std::string digest_of(std::string bytes);

} // namespace hexloom
