// Files and folders on any system, under names outside ASCII.

#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>

#include "os/environment.h"
#include "os/folder.h"
#include "os/ledger.h"
#include "os/output_file.h"
#include "os/pages.h"
#include "os/path.h"

namespace hexloom::test::files_test {
namespace {

using namespace std::chrono_literals;

class Files : public testing::Test {
protected:
    void SetUp() override { ASSERT_TRUE(os::make_folders(folder, 0700)); }

    [[nodiscard]] std::string write(const std::string& name, std::span<const uint8_t> bytes) const {
        std::string path = folder + "/" + name;
        const Result<> written = os::write_atomically(path, {{bytes}, 0600, 1700000000});
        EXPECT_TRUE(written) << written.error().message;
        return path;
    }

    static std::string contents_of(const std::string& path) {
        std::ifstream in(os::path_from(path), std::ios::binary);
        return {std::istreambuf_iterator<char>(in), {}};
    }

    static std::vector<uint8_t> pattern(size_t bytes) {
        std::vector<uint8_t> all(bytes);
        std::ranges::generate(all, [next = 0]() mutable { return ++next % 251; });
        return all;
    }

    os::TemporaryFolder top = *os::make_temporary_folder();
    std::string folder = os::utf8_of(*top) + "/Zoë's/模型 🙂";
};

TEST_F(Files, HaveTheBytesAndTheTimeThatTheyWereWrittenWith) {
    const std::vector<uint8_t> bytes = pattern(1000);
    const os::File file(write("λ.bin", bytes));
    ASSERT_TRUE(file.is_open());
    EXPECT_TRUE(file.is_own());
    EXPECT_EQ(file.status().bytes, 1000U);
    EXPECT_EQ(file.status().modified, 1700000000 * int64_t{1000000000});
    std::vector<uint8_t> end(10);
    EXPECT_TRUE(file.read(990, end));
    EXPECT_TRUE(std::ranges::equal(end, std::span(bytes).last(10)));
    EXPECT_FALSE(file.read(991, end));
}

TEST_F(Files, AreToldApartAndFoldersAreNone) {
    const std::string first = write("a", pattern(1));
    const std::string second = write("b", pattern(1));
    EXPECT_NE(os::status_of(first.c_str())->inode, os::status_of(second.c_str())->inode);
    EXPECT_EQ(os::status_of(first.c_str())->inode, os::File(first).status().inode);
    EXPECT_FALSE(os::status_of(folder.c_str()));
    EXPECT_FALSE(os::File(folder).is_open());
    EXPECT_FALSE(os::File(folder + "/absent").is_held());
    EXPECT_FALSE(os::Folder(first).opened());
    EXPECT_TRUE(os::Folder(folder + "/absent/below").is_missing());
    EXPECT_FALSE(os::write_atomically(folder + "/absent/file", {}));
}

TEST_F(Files, MayHavePathsOfSeveralHundredLetters) {
    folder += "/" + std::string(150, 'a') + "/" + std::string(150, 'b');
    ASSERT_TRUE(os::make_folders(folder, 0700));
    EXPECT_TRUE(os::File(write("file", pattern(3))).is_open());
    EXPECT_EQ(os::Folder(folder).files().size(), 1U);
    EXPECT_TRUE(os::Folder(folder).remove("file"));
}

TEST_F(Files, ReplacePagesAndAreNotChangedThroughThem) {
    const size_t page = os::page_bytes();
    const std::vector<uint8_t> bytes = pattern(3 * page + 5);
    const std::string path = write("weight", bytes);
    const Result<os::Pages> pages = os::Pages::allocate(40 * page);
    const std::span<uint8_t> all = pages->bytes();
    EXPECT_EQ(std::ranges::count(all, 0), std::ssize(all));
    std::ranges::fill(all, 255);
    for (const size_t first : {1, 4, 37, 1}) { // inside, adjoining, at the end, and again
        const std::span<uint8_t> part = all.subspan(first * page, 3 * page);
        ASSERT_TRUE(os::File(path).map_over(part));
        EXPECT_TRUE(std::ranges::equal(part, std::span(bytes).first(3 * page)));
        part[0] = 0;
    }
    EXPECT_EQ(std::ranges::count(all, 255), static_cast<ptrdiff_t>(31 * page));
    EXPECT_EQ(contents_of(path), std::string(bytes.begin(), bytes.end()));
}

TEST_F(Files, AreListedAndRemovedAndThatEndsAStamp) {
    os::Folder opened(folder);
    ASSERT_TRUE(opened.lock(0ms));
    ASSERT_TRUE(os::make_folders(folder + "/below", 0700));
    static_cast<void>(write("ü", pattern(7)));
    const std::vector<os::Folder::Item> items = opened.files();
    ASSERT_EQ(items.size(), 1U);
    EXPECT_EQ(items[0].name, "ü");
    EXPECT_EQ(items[0].status.bytes, 7U);
    EXPECT_GT(opened.free_bytes(), 0U);
    const int64_t stamp = opened.stamp();
    EXPECT_TRUE(opened.is_stamped(stamp));
    EXPECT_TRUE(opened.remove("ü"));
    EXPECT_TRUE(opened.remove("ü"));
    EXPECT_TRUE(opened.files().empty());
    EXPECT_FALSE(opened.is_stamped(stamp));
}

TEST_F(Files, OfAFolderHaveOneLock) {
    os::Folder second(folder);
    {
        os::Folder first(folder);
        ASSERT_TRUE(first.lock(0ms));
        EXPECT_FALSE(second.lock(5ms));
    }
    EXPECT_TRUE(second.lock(0ms));
}

TEST_F(Files, ThatAreUnfinishedTellTheirNames) {
    EXPECT_EQ(os::name_when_written("a.weight.partial-0a1b2c"), "a.weight");
    EXPECT_FALSE(os::name_when_written("a.weight"));
    EXPECT_FALSE(os::name_when_written(".partial-0a1b2c"));
}

TEST_F(Files, ForOutputKeepTheirEndingAndHaveOneWriter) {
    const std::string path = write("trace.json", pattern(100));
    const auto first = os::OutputFile::create(path);
    const auto second = os::OutputFile::create(path);
    ASSERT_TRUE(first && second);
    EXPECT_TRUE((*first)->append("[1", "\n]"));
    EXPECT_TRUE((*first)->append(",2", "\n]"));
    EXPECT_TRUE((*second)->append("[3", "]"));
    EXPECT_EQ(contents_of(path), "[1,2\n]");
    EXPECT_EQ(contents_of((*second)->path()), "[3]");
    EXPECT_TRUE((*second)->path().ends_with(".json"));
    EXPECT_FALSE(os::OutputFile::create(folder));
}

TEST_F(Files, OfALedgerRememberNumbersUntilTheyAreFull) {
    const char* given = os::environment("XDG_CACHE_HOME");
    const std::string before = given != nullptr ? given : "";
    os::set_environment("XDG_CACHE_HOME", folder);
    EXPECT_EQ(os::environment("XDG_CACHE_HOME"), folder);
    os::Ledger("numbers").add(1);
    os::Ledger("numbers").add(2);
    EXPECT_TRUE(os::Ledger("numbers").has(1) && os::Ledger("numbers").has(2));
    EXPECT_FALSE(os::Ledger("numbers").has(3));
    std::filesystem::resize_file(os::path_from(folder + "/hexloom/numbers"), os::Ledger::max_bytes);
    os::Ledger("numbers").add(3);
    EXPECT_EQ(contents_of(folder + "/hexloom/numbers"), "0000000000000003\n");
    os::set_environment("XDG_CACHE_HOME", before);
}

} // namespace
} // namespace hexloom::test::files_test
