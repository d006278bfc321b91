// Children, and messages between processes.

#include "os/process.h"

#include "os/environment.h"
#include "os/mailbox.h"
#include "os/output_file.h"
#include "windows/support.h"

namespace hexloom::test::process_test {
namespace {

using testing::IsSubstring;
using Children = InFolder;

std::string echo() { return os::utf8_of(build_folder() / "hexloom-echo"); }

TEST_F(Children, GetEachWordAsItWas) {
    std::filesystem::copy(build_folder() / "hexloom-echo.exe", folder);
    std::vector<std::string> command{os::utf8_of(folder / "hexloom-echo")};
    std::string expected;
    for (const char* word : {"plain", "", "two words", "\"", R"(a\"b)", R"(C:\a b\)", R"(\\x\\)",
                             "%PATH% & del ^x | y", "it's", "a\tb\nc", "模型 🙂"}) {
        command.emplace_back(word);
        expected += command.back() + "|";
    }
    const Result<os::Finished> run = os::run_to_end(command, {{"ECHO", "Zoë=λ"}});
    ASSERT_TRUE(run) << run.error().message;
    EXPECT_TRUE(run->succeeded);
    EXPECT_EQ(run->output, expected + "Zoë=λ|");
}

TEST_F(Children, InheritVariablesUnlessASettingRemovesThem) {
    os::set_environment("Echo", "ours");
    EXPECT_EQ(os::run_to_end({echo()}, {})->output, "ours|");
    EXPECT_EQ(os::run_to_end({echo()}, {{"ECHO", ""}})->output, "unset|");
    EXPECT_FALSE(os::run_to_end({echo()}, {})->succeeded);
    EXPECT_STREQ(os::environment("ECHO"), "ours");
    EXPECT_EQ(os::environment("HEXLOOM_NO_SUCH_VARIABLE"), nullptr);
}

TEST_F(Children, AreNeverBatchFiles) {
    const Result<os::Finished> run = os::run_to_end({os::utf8_of(write("run.bat", "echo %1"))}, {});
    ASSERT_FALSE(run);
    EXPECT_PRED_FORMAT2(IsSubstring, "no such .exe file", run.error().message);
}

TEST_F(Children, AreFoundWithOrWithoutTheirSuffix) {
    const std::filesystem::path program = write("tool.v2.exe", "");
    EXPECT_EQ(os::program_in('"' + os::utf8_of(folder) + '"', "tool.v2"), program);
    EXPECT_EQ(os::program_in(os::utf8_of(folder), "tool.v2.exe"), program);
    EXPECT_FALSE(os::program_in(os::utf8_of(folder), "tool"));
}

TEST_F(Children, GetPathsInAsciiThatKeepWhatWasPlain) {
    const std::filesystem::path model = write("model-00001-of-00002.gguf", "");
    const std::string plain = os::plain_path(os::utf8_of(model), ",");
    if (plain == os::utf8_of(model)) {
        GTEST_SKIP() << "the volume keeps no short names";
    }
    EXPECT_TRUE(std::ranges::all_of(plain, [](char c) { return c >= ' ' && c != ','; })) << plain;
    EXPECT_TRUE(plain.ends_with("\\model-00001-of-00002.gguf")) << plain;
    EXPECT_TRUE(os::status_of(plain.c_str()));
}

os::Handle make_pipe(const wchar_t* name) {
    return os::win32::own(CreateNamedPipeW(name, PIPE_ACCESS_INBOUND, PIPE_REJECT_REMOTE_CLIENTS, 1,
                                           0, 4096, 0, nullptr));
}

std::string waiting_in(const os::Handle& pipe) {
    char bytes[64];
    DWORD count = 0;
    PeekNamedPipe(pipe.get(), bytes, sizeof bytes, &count, nullptr, nullptr);
    return {bytes, count};
}

TEST(Mailboxes, KeepTheFirstMessageAndNeverHoldUpASender) {
    os::Mailbox::send("hexloom-test-mailbox", "lost");
    const os::Handle pipe = make_pipe(LR"(\\.\pipe\hexloom-test-mailbox)");
    os::Mailbox::send("hexloom-test-mailbox", "+LOOM0");
    os::Mailbox::send("hexloom-test-mailbox", std::string(1 << 20, '-'));
    EXPECT_EQ(waiting_in(pipe), "+LOOM0");
}

TEST(Pipes, GetNoEndingAndAreGivenUpWhenTheirReaderIs) {
    os::Handle pipe = make_pipe(LR"(\\.\pipe\hexloom-test-trace)");
    const auto file = os::OutputFile::create(R"(\\.\pipe\hexloom-test-trace)");
    ASSERT_TRUE(file) << file.error().message;
    EXPECT_TRUE((*file)->append("[1", "]"));
    EXPECT_EQ(waiting_in(pipe), "[1");
    EXPECT_EQ((*file)->append(std::string(1 << 20, ' '), "").error().message,
              "its reader has taken nothing for 2 s");
    pipe = {};
    EXPECT_EQ((*file)->append(",2", "").error().message, "its reader has gone");
}

} // namespace
} // namespace hexloom::test::process_test
