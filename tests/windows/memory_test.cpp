// Files that are mapped, by the program or by the weight cache.

#include "os/limits.h"
#include "os/mapped_file.h"
#include "os/pages.h"
#include "windows/support.h"

namespace hexloom::test::memory_test {
namespace {

using Views = InFolder;
using View = std::unique_ptr<const uint8_t, decltype(&UnmapViewOfFile)>;

/// As llama.cpp does, for an offset of 0.
View view_of(const std::filesystem::path& path, DWORD access, DWORD offset) {
    const os::Handle file = os::win32::open_shared(path.c_str(), GENERIC_READ);
    const os::Handle section(CreateFileMappingW(file.get(), nullptr, PAGE_READONLY, 0, 0, nullptr));
    return {static_cast<const uint8_t*>(MapViewOfFile(section.get(), access, 0, offset, 0)),
            UnmapViewOfFile};
}

TEST_F(Views, OfAWholeModelTellItsPathAndOffsets) {
    const std::filesystem::path model = write("model.gguf", std::string(200000, 'x'));
    const View view = view_of(model, FILE_MAP_READ, 0);
    const std::optional<os::MappedFile> file = os::MappedFile::behind({view.get() + 70000, 1000});
    ASSERT_TRUE(file && file->status);
    EXPECT_TRUE(std::string_view(file->path).ends_with("/Zoë 模型, λ/model.gguf")) << file->path;
    EXPECT_EQ(file->offset, 70000U);
    EXPECT_EQ(file->status->inode, os::status_of(file->path)->inode);
    EXPECT_EQ(std::ranges::count(os::mapped_files(), std::string(file->path)), 1);
    file->release(0, 1000);
    EXPECT_EQ(view.get()[70000], 'x');
}

TEST_F(Views, OfAnyOtherKindAreNotTakenForTheirFile) {
    const std::filesystem::path model = write("model.gguf", std::string(200000, 'x'));
    EXPECT_FALSE(
        os::MappedFile::behind({view_of(model, FILE_MAP_READ, 65536).get(), 1}).value().status);
    EXPECT_FALSE(os::MappedFile::behind({view_of(model, FILE_MAP_READ, 0).get(), 300000}));
    EXPECT_FALSE(os::MappedFile::behind({view_of(model, FILE_MAP_COPY, 0).get(), 1}));
    EXPECT_FALSE(os::MappedFile::behind(os::Pages::allocate(4096)->bytes()));
}

MEMORY_BASIC_INFORMATION kind_at(const uint8_t* address) {
    MEMORY_BASIC_INFORMATION kind{};
    VirtualQuery(address, &kind, sizeof kind);
    return kind;
}

TEST_F(Views, OfTheCacheHoldTheirFileUntilTheMemoryIsFreed) {
    if (os::win32::system_symbol(L"ntdll.dll", "wine_get_version") != nullptr) {
        const auto version =
            os::win32::system_function<const char*()>(L"ntdll.dll", "wine_get_version");
        if (std::strtol(version(), nullptr, 10) < 9) {
            GTEST_SKIP() << "this Wine has no placeholders, so files are copied";
        }
    }
    const std::string path = os::utf8_of(write("weight", std::string(8192, 'x')));
    const uint8_t* start = nullptr;
    {
        const Result<os::Pages> pages = os::Pages::allocate(1 << 20);
        start = pages->bytes().data();
        ASSERT_TRUE(os::File(path).map_over(pages->bytes().subspan(4096, 8192)));
        pages->bytes()[4096] = 0;
        EXPECT_EQ(kind_at(start + 8192).Type, DWORD{MEM_MAPPED});
        EXPECT_TRUE(os::File(path).is_held());
    }
    for (const size_t offset : {0, 4096, 8192, 12288, (1 << 20) - 1}) {
        EXPECT_EQ(kind_at(start + offset).State, DWORD{MEM_FREE}) << offset;
    }
    EXPECT_FALSE(os::File(path).is_held());
}

TEST(SystemMemory, IsReportedAndCanRunOut) {
    const os::MemoryReport report = os::system_memory();
    EXPECT_GT(report.free, 0U);
    EXPECT_GE(report.total, report.free);
    EXPECT_FALSE(os::Pages::allocate(uint64_t{1} << 60));
    EXPECT_FALSE(os::Pages::allocate(SIZE_MAX));
}

} // namespace
} // namespace hexloom::test::memory_test
