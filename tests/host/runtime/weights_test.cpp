// Loading weights from a mapped file, with and without the option WEIGHT_CACHE.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "host/runtime/weight_cache.h"
#include "support/backend.h"
#include "support/folder.h"
#include "support/numbers.h"
#include "targets/cpu/host_memory.h"

namespace hexloom::test::weights_test {
namespace {

namespace fs = std::filesystem;

const Matrices shape{Type::Q8_0, 1024, 70, 1}; // with remainder rows, and part of a page
constexpr size_t in_file = 96;

/// A field of /proc/self/smaps, in KiB, for the mapping that holds an address.
size_t kibibytes(const void* address, const std::string& field) {
    std::ifstream in("/proc/self/smaps");
    bool inside = false;
    for (std::string line; std::getline(in, line);) {
        char* rest = nullptr;
        if (const uintptr_t start = std::strtoull(line.c_str(), &rest, 16); *rest == '-') {
            const auto at = reinterpret_cast<uintptr_t>(address);
            inside = at >= start && at < std::strtoull(rest + 1, nullptr, 16);
        } else if (inside && line.starts_with(field + ":")) {
            return std::stoull(line.substr(field.size() + 1));
        }
    }
    return SIZE_MAX;
}

class MappedWeights : public testing::Test {
protected:
    MappedWeights() { write_model(1); }
    ~MappedWeights() override { munmap(mapping, contents.size()); }

    void write_model(uint64_t seed) {
        Random random(seed);
        contents.resize(in_file + shape.bytes());
        std::ranges::generate(contents, [&] { return static_cast<char>(random.between(0, 255)); });
        save_model();
    }

    void save_model() {
        folder.write("a model.gguf", contents);
        std::this_thread::sleep_for(std::chrono::milliseconds(25)); // a newer file is not cached
        map(PROT_READ, MAP_SHARED);
    }

    void map(int access, int flags) {
        if (mapping != nullptr) {
            munmap(mapping, contents.size());
        }
        const int file = open((folder.path / "a model.gguf").c_str(), O_RDONLY);
        mapping = static_cast<uint8_t*>(mmap(nullptr, contents.size(), access, flags | MAP_POPULATE,
                                             (flags & MAP_ANONYMOUS) != 0 ? -1 : file, 0));
        close(file);
    }

    [[nodiscard]] std::span<const uint8_t> source() const {
        return {mapping + in_file, shape.bytes()};
    }

    /// Expects the right bytes, and the neighbour in the last page untouched.
    std::unique_ptr<Buffer> load(WeightCache* cache, std::optional<Matrices> matrices = shape) {
        auto buffer = std::make_unique<Buffer>(std::move(*HostMemory::allocate(shape.bytes() + 1)));
        buffer->fill(shape.bytes(), 1, 77);
        load_weight(*buffer, 0, {source(), matrices}, cache);
        Bytes read(shape.bytes() + 1);
        buffer->read(0, read);
        EXPECT_EQ(std::memcmp(read.data(), &contents[in_file], shape.bytes()), 0);
        EXPECT_EQ(read.back(), 77);
        EXPECT_EQ(buffer->has_tiles(0, 1), matrices.has_value());
        return buffer;
    }

    [[nodiscard]] std::vector<fs::path> entries() const {
        std::error_code missing;
        return {fs::directory_iterator(cache_folder, missing), {}};
    }

    /// Whether loading leaves the cache's file as it is. It must end up mapped either way.
    bool is_believed(std::optional<Matrices> matrices = shape) {
        const fs::path kept = folder.path / "kept"; // so that a new file gets a new inode
        fs::remove(kept);
        fs::create_hard_link(entries().at(0), kept);
        WeightCache cache({.weight_cache = cache_folder});
        const std::unique_ptr<Buffer> buffer = load(&cache, matrices);
        EXPECT_EQ(kibibytes(buffer->memory().data(), "Anonymous"), 0U);
        EXPECT_EQ(entries().size(), 1U);
        return fs::hard_link_count(kept) == 2;
    }

    void fill_cache() {
        WeightCache cache({.weight_cache = cache_folder});
        load(&cache);
    }

    TemporaryFolder folder;
    fs::path cache_folder = folder.path / "new" / "cache";
    std::string contents;
    uint8_t* mapping = nullptr;
};

TEST_F(MappedWeights, LeaveTheirSourceReadableButNotResident) {
    for (const std::optional<Matrices>& matrices : {std::optional(shape), {}}) {
        EXPECT_GE(kibibytes(mapping, "Rss"), shape.bytes() / 1024);
        load(nullptr, matrices);
        EXPECT_EQ(kibibytes(mapping, "Rss"), 0U);
        EXPECT_EQ(std::memcmp(mapping, contents.data(), contents.size()), 0);
    }
}

TEST_F(MappedWeights, NeverCostTheCallerBytesThatAreOnlyInItsMemory) {
    for (const int flags : {MAP_PRIVATE, MAP_PRIVATE | MAP_ANONYMOUS, MAP_SHARED | MAP_ANONYMOUS}) {
        map(PROT_READ | PROT_WRITE, flags);
        std::ranges::for_each(contents, [](char& byte) { ++byte; });
        std::ranges::copy(contents, mapping);
        mprotect(mapping, contents.size(), PROT_READ);
        EXPECT_FALSE(os::MappedFile::behind(source(), false));
        fill_cache();
        EXPECT_EQ(std::memcmp(mapping, contents.data(), contents.size()), 0);
        EXPECT_TRUE(entries().empty());
    }
}

TEST_F(MappedWeights, AreFoundOnOldAndNewKernels) {
    for (const bool ask_kernel : {true, false}) {
        const std::optional<os::MappedFile> file = os::MappedFile::behind(source(), ask_kernel);
        ASSERT_TRUE(file && file->status);
        EXPECT_TRUE(fs::equivalent(file->path, folder.path / "a model.gguf"));
        EXPECT_EQ(file->offset, in_file);
        EXPECT_FALSE(os::MappedFile::behind({mapping, contents.size() * 2}, ask_kernel));
    }
}

TEST_F(MappedWeights, ComeFromTheCacheWhichWritesToThemDoNotReach) {
    WeightCache cache({.weight_cache = cache_folder});
    const std::unique_ptr<Buffer> first = load(&cache);
    EXPECT_EQ(kibibytes(first->memory().data(), "Anonymous"), 0U);
    first->fill(5000, 100, 0);
    EXPECT_TRUE(is_believed());
}

TEST_F(MappedWeights, AreNotTakenFromAStaleFile) {
    fill_cache();
    const fs::file_time_type modified = fs::last_write_time(folder.path / "a model.gguf");
    ++contents[in_file + 1000]; // which is not in the sample
    save_model();
    fs::last_write_time(folder.path / "a model.gguf", modified);
    std::this_thread::sleep_for(std::chrono::milliseconds(25));
    EXPECT_FALSE(is_believed());
    EXPECT_TRUE(is_believed());
    EXPECT_FALSE(is_believed(Matrices{Type::Q8_0, 512, 140, 1}));
    EXPECT_FALSE(is_believed(std::nullopt));
    EXPECT_TRUE(is_believed(std::nullopt));
}

TEST_F(MappedWeights, AreNotTakenFromACutOrAlteredOrForeignFile) {
    fill_cache();
    const fs::path entry = entries().at(0);
    const size_t size = fs::file_size(entry);
    const auto flip = [&](size_t at) {
        std::fstream file(entry, std::ios::in | std::ios::out | std::ios::binary);
        const int byte = file.seekg(static_cast<std::streamoff>(at)).get();
        file.seekp(static_cast<std::streamoff>(at)).put(static_cast<char>(~byte));
    };
    const auto keeping_its_time = [&](const std::function<void()>& change) {
        const fs::file_time_type sealed = fs::last_write_time(entry);
        change();
        fs::last_write_time(entry, sealed);
        EXPECT_FALSE(is_believed());
    };
    for (const size_t bytes : {size_t{0}, size / 2, size - 1, size + 1}) {
        keeping_its_time([&] { fs::resize_file(entry, bytes); });
    }
    for (size_t at = shape.bytes(); at < size; at += 8) {
        keeping_its_time([&] { flip(at); });
    }
    flip(5000);
    EXPECT_FALSE(is_believed());
    fs::remove(entry);
    ASSERT_EQ(mkfifo(entry.c_str(), 0600), 0);
    EXPECT_FALSE(is_believed());
    EXPECT_TRUE(is_believed());
}

TEST_F(MappedWeights, CostOneWarningIfTheCacheCannotBeWritten) {
    const auto expect_warning = [&](const fs::path& where, const char* cause) {
        const LogCapture log;
        WeightCache cache({.weight_cache = where});
        load(&cache);
        load(&cache);
        ASSERT_EQ(log.lines().size(), 1U);
        EXPECT_NE(log.lines()[0].find(cause), std::string::npos) << log.lines()[0];
    };
    expect_warning(folder.path / "a model.gguf" / "cache", "Not a directory");
    rlimit usual{};
    getrlimit(RLIMIT_FSIZE, &usual);
    const rlimit tight{1024, usual.rlim_max};
    setrlimit(RLIMIT_FSIZE, &tight);
    expect_warning(cache_folder, "ulimit -f");
    setrlimit(RLIMIT_FSIZE, &usual);
    EXPECT_TRUE(entries().empty());
}

} // namespace
} // namespace hexloom::test::weights_test
