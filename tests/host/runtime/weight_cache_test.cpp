// What the weight cache keeps, for whom, and for how long.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <future>
#include <set>
#include <thread>

#include "host/runtime/weight_cache.h"
#include "os/folder.h"
#include "support/backend.h"
#include "support/folder.h"
#include "support/numbers.h"
#include "targets/cpu/host_memory.h"

namespace hexloom::test::weight_cache_test {
namespace {

namespace fs = std::filesystem;

const Matrices weight_shape{Type::Q8_0, 1024, 64, 1};
const size_t weight_bytes = weight_shape.bytes();
constexpr size_t weights = 2; ///< in a model

/// A newer file is not cached.
void let_files_age() { std::this_thread::sleep_for(std::chrono::milliseconds(25)); }

class Mapping {
public:
    Mapping(const fs::path& path, int access) {
        const int file = open(path.c_str(), O_RDWR);
        const size_t size = fs::file_size(path);
        bytes = {static_cast<uint8_t*>(mmap(nullptr, size, access, MAP_SHARED, file, 0)), size};
        close(file);
    }
    ~Mapping() { munmap(bytes.data(), bytes.size()); }

    std::span<uint8_t> bytes;
};

class WeightCacheFolder : public testing::Test {
protected:
    /// Its weights follow a header.
    fs::path write_model(const fs::path& name, size_t header_bytes = 32) {
        std::string contents(header_bytes + weights * weight_bytes, 0);
        for (size_t at = 0; at < contents.size(); at += 61) {
            contents[at] = static_cast<char>(random.bits());
        }
        folder.write(name, contents);
        return folder.path / name;
    }

    /// As a process would that has just started. Expects the model's bytes.
    [[nodiscard]] std::vector<std::unique_ptr<Buffer>> hold(const fs::path& model) const {
        WeightCache cache(options);
        const Mapping mapping(model, PROT_READ);
        std::vector<std::unique_ptr<Buffer>> buffers;
        for (size_t left = weights; left > 0; --left) {
            const std::span source = mapping.bytes.last(left * weight_bytes).first(weight_bytes);
            buffers.push_back(
                std::make_unique<Buffer>(std::move(*HostMemory::allocate(weight_bytes))));
            load_weight(*buffers.back(), 0, {source, weight_shape}, &cache);
            Bytes read(weight_bytes);
            buffers.back()->read(0, read);
            EXPECT_EQ(std::memcmp(read.data(), source.data(), weight_bytes), 0) << model;
        }
        return buffers;
    }
    void load(const fs::path& model) const { static_cast<void>(hold(model)); }

    [[nodiscard]] std::vector<fs::path> files() const {
        return {fs::directory_iterator(options.weight_cache), {}};
    }
    /// What the files' names begin with.
    [[nodiscard]] std::multiset<std::string> models() const {
        std::multiset<std::string> names;
        for (const fs::path& file : files()) {
            const std::string name = file.filename();
            names.insert(name.substr(0, name.find('-')));
        }
        return names;
    }
    [[nodiscard]] uint64_t bytes() const {
        uint64_t sum = 0;
        for (const fs::path& file : files()) {
            sum += fs::file_size(file);
        }
        return sum;
    }
    void limit_to_models(size_t count) {
        options.weight_cache_bytes = count * weights * (weight_bytes + 1024);
    }

    using Names = std::multiset<std::string>;
    Random random{1};
    TemporaryFolder folder;
    Options options{.weight_cache = folder.path / "new" / "cache"};
};

TEST_F(WeightCacheFolder, SeesAnEditThroughAMappingThatIsKeptOpen) {
    const fs::path in_memory = text("/dev/shm/hexloom-test-{}", getpid());
    for (const fs::path& place : {in_memory, fs::path("model")}) {
        if (place == in_memory && access("/dev/shm", W_OK) != 0) {
            continue;
        }
        const fs::path model = write_model(place);
        const Mapping editor(model, PROT_READ | PROT_WRITE);
        for (int round = 0; round < 3; ++round) {
            ++editor.bytes[1000]; // which is in no sample
            let_files_age();
            load(model);
            EXPECT_EQ(files().size(), weights);
        }
        fs::remove(model);
    }
}

TEST_F(WeightCacheFolder, IsItsOwnersAloneUnlessItIsShared) {
    const fs::path model = write_model("model");
    chmod(model.c_str(), 0644);
    let_files_age();
    for (const bool is_shared : {false, true, false}) {
        options.shares_weight_cache = is_shared;
        load(model);
        ASSERT_EQ(files().size(), weights);
        for (const fs::path& file : files()) {
            EXPECT_EQ(fs::status(file).permissions(), fs::perms(is_shared ? 0644 : 0600));
        }
    }
    EXPECT_EQ(fs::status(options.weight_cache).permissions(), fs::perms::owner_all);
}

TEST_F(WeightCacheFolder, HoldsOneCopyOfAModelWhoseWeightsHaveMoved) {
    for (const size_t header_bytes : {32, 96, 64}) {
        const fs::path model = write_model("model", header_bytes);
        let_files_age();
        load(model);
        EXPECT_EQ(files().size(), weights);
    }
}

TEST_F(WeightCacheFolder, DropsWhatIsStaleAndNothingThatIsNotItsOwn) {
    for (const char* name : {"kept", "changed", "missing"}) {
        write_model(name);
    }
    let_files_age();
    for (const char* name : {"kept", "changed", "missing"}) {
        load(folder.path / name);
    }
    write_model("changed");
    fs::remove(folder.path / "missing");
    folder.write("new/cache/killed-0123456789abcdef-20-11000.weight.partial-a1B2c3", "half");
    folder.write("new/cache/version1-0123456789abcdef-20-11000.weight", std::string(200, 1));
    folder.write("new/cache/notes-1-2.weight", "");
    folder.write("new/cache/readme", "");
    load(folder.path / "kept");
    EXPECT_EQ(models(), (Names{"kept", "kept", "notes", "readme"}));
}

TEST_F(WeightCacheFolder, LeavesTheFileOfAWriterThatIsAlive) {
    const fs::path model = write_model("model");
    let_files_age();
    load(model);
    os::Folder writer(options.weight_cache);
    ASSERT_TRUE(writer.lock({}));
    folder.write("new/cache/other-0123456789abcdef-20-11000.weight.partial-a1B2c3", "half");
    load(model);
    EXPECT_EQ(models(), (Names{"model", "model", "other"}));
}

TEST_F(WeightCacheFolder, StaysUnderItsLimitThroughFiftyModels) {
    limit_to_models(3);
    for (int number = 0; number < 50; ++number) {
        write_model(std::to_string(number));
    }
    let_files_age();
    const LogCapture log;
    for (int number = 0; number < 50; ++number) {
        load(folder.path / std::to_string(number));
        ASSERT_LE(bytes(), options.weight_cache_bytes) << number;
        ASSERT_EQ(models().count(std::to_string(number)), weights);
    }
    EXPECT_EQ(files().size(), 3 * weights);
    EXPECT_TRUE(log.lines().empty());
    limit_to_models(1);
    load(folder.path / "49");
    EXPECT_EQ(models(), (Names{"49", "49"}));
}

TEST_F(WeightCacheFolder, StaysUnderItsLimitWithSeveralWriters) {
    limit_to_models(2);
    for (int number = 0; number < 12; ++number) {
        write_model(std::to_string(number));
    }
    let_files_age();
    const LogCapture log;
    for (int first = 0; first < 12; first += 4) {
        std::deque<std::future<void>> writers;
        for (int number = first; number < first + 4; ++number) {
            writers.push_back(std::async(std::launch::async, [this, number] {
                load(folder.path / std::to_string(number));
            }));
        }
        writers.clear();
        EXPECT_LE(bytes(), options.weight_cache_bytes);
    }
}

TEST_F(WeightCacheFolder, DropsTheModelUsedLongestAgoButNoneInUse) {
    limit_to_models(2);
    for (const char* name : {"a", "b", "c"}) {
        write_model(name);
    }
    for (const char* name : {"a", "b", "a", "c"}) {
        let_files_age();
        load(folder.path / name);
    }
    EXPECT_EQ(models(), (Names{"a", "a", "c", "c"}));

    const auto a = hold(folder.path / "a");
    let_files_age();
    load(folder.path / "c");
    const auto b = hold(folder.path / "b");
    EXPECT_EQ(models(), (Names{"a", "a", "b", "b"}));

    const LogCapture log;
    load(folder.path / "c");
    EXPECT_EQ(models(), (Names{"a", "a", "b", "b"}));
    ASSERT_EQ(log.lines().size(), 1U);
    EXPECT_NE(log.lines()[0].find("HEXLOOM_WEIGHT_CACHE_SIZE"), std::string::npos);
}

} // namespace
} // namespace hexloom::test::weight_cache_test
