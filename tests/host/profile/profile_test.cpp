// version_1.json is made up. It stands for what users have stored, and is never changed.

#include <gtest/gtest.h>

#include <fstream>
#include <regex>

#include "host/profile/profile_store.h"
#include "os/file.h"
#include "support/folder.h"

namespace hexloom::test::profile_test {
namespace {

std::string sample() {
    return os::contents_of(HEXLOOM_SOURCE_DIR "/tests/host/profile/version_1.json",
                           max_profile_bytes);
}

std::string changed(const char* pattern, const char* replacement) {
    const std::string result = std::regex_replace(sample(), std::regex(pattern), replacement);
    EXPECT_NE(result, sample()) << pattern;
    return result;
}

/// The profile as Hexloom would write it, or the error.
std::string outcome_of(const std::string& bytes) {
    const Result<DeviceProfile> profile = parse_profile(bytes);
    return profile ? profile_as_json(*profile) : profile.error().message;
}

TEST(Profile, OfVersion1OpensWhole) {
    const Result<DeviceProfile> profile = parse_profile(sample());
    ASSERT_TRUE(profile) << profile.error().message;
    EXPECT_EQ(profile->key.chip, "SM8550");
    EXPECT_EQ(profile->host.core_gemv_rate, 20);
    EXPECT_EQ(profile->host_machine().workers, 5U);
    const NpuProfile& npu = profile->npu.value();
    EXPECT_EQ(npu.trials.gemm_factor, 1.25);
    EXPECT_EQ(npu.machine().costs->dma_rate, 41.5);
    EXPECT_EQ(npu.costs.load_rate, costs_of(73).load_rate) << "which it lacks";
    EXPECT_EQ(npu.machine().switched_off.count(), 1U);
    EXPECT_EQ(outcome_of(outcome_of(sample())), outcome_of(sample()));
}

TEST(Profile, MayHaveBeenSavedAgainByAnotherProgram) {
    std::string little_endian = "\xFF\xFE";
    std::string big_endian = "\xFE\xFF";
    for (const char c : sample()) {
        little_endian += {c, '\0'};
        big_endian += {'\0', c};
    }
    for (const std::string& bytes :
         {"\xEF\xBB\xBF" + changed("\n", "\r\n"), changed("\\s", ""), little_endian, big_endian,
          changed("(\"(workers|version)\": \\d)", "$1.0"), changed("8388480", "8.38848e+6"),
          changed("\"host\"", "// mine\n\"later\": [{}], \"host\""),
          changed("\"profile\"", "\"targets\": [], \"profile\"")}) {
        EXPECT_EQ(outcome_of(bytes), outcome_of(sample()));
    }
}

TEST(Profile, ThatIsDamagedIsRefusedWithTheCause) {
    const std::pair<std::string, const char*> cases[] = {
        {"", "is not JSON"},
        {sample().substr(0, 200), "is cut short, at byte 201"},
        {"[]", "no object named 'profile'"},
        {std::string(max_profile_bytes / 2, '[') + std::string(max_profile_bytes / 2, ']'),
         "no object named 'profile'"},
        {sample() + std::string(max_profile_bytes, ' '), "larger than 1024 KiB"},
        {changed("\"version\": 1", "\"version\": 2"), "a later version"},
        {changed("41.5", "0"), "'dma_rate' is not between"},
        {changed("41.5", "1e999"), "a number is too large"},
        {changed("41.5", "\"fast\""), "'dma_rate' is missing, or of the wrong type"},
        {changed("\"workers\": 4", "\"workers\": 2.5"), "'workers' is not a whole number"},
        {changed("\"vector_bytes\": 16", "\"vector_bytes\": 24"), "'vector_bytes'"},
        {changed("v73", "v12"), "'machine'"}};
    for (const auto& [bytes, words] : cases) {
        EXPECT_NE(outcome_of(bytes).find(words), std::string::npos) << outcome_of(bytes);
    }
}

TEST(Profile, IsFoundOnlyUnderItsOwnKey) {
    const TemporaryFolder temporary;
    const std::string folder = temporary.path / "new" / "profiles";
    const DeviceProfile profile = *parse_profile(sample());
    EXPECT_FALSE(load_profile(folder, profile.key));
    ASSERT_TRUE(store_profile(folder, profile));
    EXPECT_EQ(profile_as_json(load_profile(folder, profile.key).value()), outcome_of(sample()));
    for (std::string ProfileKey::* part :
         {&ProfileKey::hexloom, &ProfileKey::chip, &ProfileKey::firmware, &ProfileKey::settings}) {
        ProfileKey other = profile.key;
        other.*part += '1';
        EXPECT_FALSE(load_profile(folder, other));
        std::ofstream(profile_path(folder, other)) << sample();
        EXPECT_FALSE(load_profile(folder, other));
    }
    EXPECT_FALSE(store_profile(profile_path(folder, profile.key), profile)) << "that is a file";
    EXPECT_FALSE(store_profile("", profile));
}

} // namespace
} // namespace hexloom::test::profile_test
