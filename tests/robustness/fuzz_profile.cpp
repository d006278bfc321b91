// Any file is either refused, or gives a profile that is written and read again without change.

#include "host/profile/device_profile.h"

using namespace hexloom;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    if (const Result<DeviceProfile> profile =
            parse_profile({reinterpret_cast<const char*>(data), size})) {
        const std::string written = profile_as_json(*profile);
        const Result<DeviceProfile> again = parse_profile(written);
        if (!again || profile_as_json(*again) != written) {
            __builtin_trap();
        }
    }
    return 0;
}
