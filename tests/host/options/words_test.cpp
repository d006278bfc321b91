// Words and numbers that must not be taken for something that their user did not mean.

#include <gtest/gtest.h>

#include "host/options/options.h"
#include "support/backend.h"

namespace hexloom::test::words_test {
namespace {

/// Sets a variable for as long as it lives.
class Variable {
public:
    Variable(const char* name, const char* value) : name_(name) {
        if (const char* found = std::getenv(name)) {
            before_ = found;
        }
        setenv(name, value, 1);
    }
    ~Variable() { before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_); }

private:
    const char* name_;
    std::optional<std::string> before_;
};

TEST(Ceilings, TakeYesForTheDefault) {
    const LogCapture log;
    for (const char* word : {"on", "yes", "TRUE", "enable"}) {
        const Options options = options_from({{"MM_SELECT", word},
                                              {"FA_SELECT", word},
                                              {"GDN_SELECT", word},
                                              {"SSM_SELECT", word},
                                              {"LI_SELECT", word},
                                              {"AR_SELECT", word}});
        for (const auto member : {&Options::matmul, &Options::attention, &Options::delta_net,
                                  &Options::scan, &Options::indexer}) {
            EXPECT_EQ(options.*member, Options().*member) << word;
        }
        EXPECT_EQ(options.all_reduce, Options().all_reduce) << word;
    }
    EXPECT_TRUE(log.lines().empty());
}

TEST(Ceilings, AreLossyOnlyAtFourAndThenSaySoOnce) {
    for (const int level : {0, 1, 2, 3, 4, 5, 99}) {
        const LogCapture log;
        const Options options = options_from({{"MM_SELECT", std::to_string(level)}});
        EXPECT_EQ(options.matmul == Ceiling::Integers, level == 4) << level;
        ASSERT_EQ(log.lines().size(), level == 4 ? 1U : 0U) << level;
        EXPECT_TRUE(level != 4 || log.lines()[0].starts_with("hexloom: HEXLOOM_MM_SELECT=4"));
    }
}

TEST(Paths, TakeNoForNone) {
    for (const char* word : {"0", "off", "None", "no", "false"}) {
        const Options options =
            options_from({{"WEIGHT_CACHE", word}, {"TRACE", word}, {"FASTRPC_DIR", word}});
        EXPECT_EQ(options.weight_cache, "") << word;
        EXPECT_EQ(options.trace, "") << word;
        EXPECT_EQ(options.vendor_folder, Options().vendor_folder) << word;
    }
}

TEST(Paths, BeginWhereAShellWouldHaveThem) {
    const Variable home("HOME", "/home/someone");
    const Variable caches("XDG_CACHE_HOME", "");
    for (const auto& [value, path] : {std::pair{"~/wc", "/home/someone/wc"},
                                      {"~", "/home/someone"},
                                      {"$HOME/wc", "/home/someone/wc"},
                                      {"${HOME}/wc", "/home/someone/wc"},
                                      {"./~/0", "./~/0"},
                                      {"2024", "2024"}}) {
        const Options options = options_from({{"WEIGHT_CACHE", value}, {"TRACE", value}});
        EXPECT_EQ(options.weight_cache, path);
        EXPECT_EQ(options.trace, path);
    }
    for (const char* word : {"1", "on"}) {
        EXPECT_EQ(options_from({{"WEIGHT_CACHE", word}}).weight_cache,
                  "/home/someone/.cache/hexloom-weights");
    }
    EXPECT_TRUE(options_from({{"WEIGHT_CACHE", "~root/wc"}}).weight_cache.starts_with('/'));
    for (const char* value : {"~no such user/wc", "$XDG_CACHE_HOME/wc"}) {
        EXPECT_THROW(options_from({{"WEIGHT_CACHE", value}}), std::runtime_error) << value;
    }
}

} // namespace
} // namespace hexloom::test::words_test
