#include "os/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <thread>

#include "os/failure.h"

namespace hexloom::os {

Result<> make_folders(const std::string& path, uint32_t permissions) {
    for (size_t end = path.find('/', 1); end != std::string::npos; end = path.find('/', end + 1)) {
        mkdir(path.substr(0, end).c_str(), permissions);
    }
    if (mkdir(path.c_str(), permissions) != 0 && errno != EEXIST) {
        return failure_of(errno);
    }
    return Done{};
}

Result<TemporaryFolder> make_temporary_folder() {
    std::error_code failure;
    std::string name = std::filesystem::temp_directory_path(failure) / "hexloom-XXXXXX";
    if (failure || mkdtemp(name.data()) == nullptr) {
        return error("cannot make a folder under TMPDIR: {}",
                     failure_of(failure ? failure.value() : errno).message);
    }
    return TemporaryFolder(new std::filesystem::path(name), [](const std::filesystem::path* path) {
        std::error_code ignored;
        std::filesystem::remove_all(*path, ignored);
        delete path;
    });
}

Folder::Folder(const std::string& path)
    : descriptor_(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)),
      failure_(descriptor_ < 0 ? errno : 0) {}

Folder::~Folder() {
    if (is_locked_) { // closing is not enough if a child has the descriptor too
        flock(descriptor_, LOCK_UN);
    }
    if (descriptor_ >= 0) {
        close(descriptor_);
    }
}

Result<> Folder::opened() const { return failure_ == 0 ? Result<>(Done{}) : failure_of(failure_); }

bool Folder::is_missing() const { return failure_ == ENOENT; }

bool Folder::lock(std::chrono::milliseconds patience) {
    constexpr std::chrono::milliseconds tick{1};
    for (; flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; patience -= tick) {
        if (patience < tick) {
            return false;
        }
        std::this_thread::sleep_for(tick);
    }
    is_locked_ = descriptor_ >= 0;
    return true;
}

std::vector<Folder::Item> Folder::files() const {
    struct Close {
        void operator()(DIR* list) const { closedir(list); }
    };
    const int own = openat(descriptor_, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const std::unique_ptr<DIR, Close> list(own >= 0 ? fdopendir(own) : nullptr);
    if (!list && own >= 0) { // an empty list would pass for an empty folder
        close(own);
        throw std::bad_alloc();
    }
    std::vector<Item> items;
    while (const dirent* entry = list ? readdir(list.get()) : nullptr) {
        if (const std::optional<FileStatus> status = status_in(descriptor_, entry->d_name)) {
            items.push_back({entry->d_name, *status});
        }
    }
    return items;
}

Result<> Folder::remove(const std::string& name) const {
    if (unlinkat(descriptor_, name.c_str(), 0) != 0 && errno != ENOENT) {
        return failure_of(errno);
    }
    return Done{};
}

uint64_t Folder::free_bytes() const {
    struct statvfs disk{};
    const bool tells = fstatvfs(descriptor_, &disk) == 0 && disk.f_blocks > 0;
    return tells ? uint64_t{disk.f_bavail} * disk.f_frsize : UINT64_MAX / 2;
}

int64_t Folder::stamp() const {
    // The system's own times are never in the past.
    timespec times[2] = {{0, UTIME_OMIT}, {}};
    clock_gettime(CLOCK_REALTIME, &times[1]);
    times[1].tv_sec -= 1;
    futimens(descriptor_, times);
    return int64_t{times[1].tv_sec} * 1000000000 + times[1].tv_nsec;
}

bool Folder::is_stamped(int64_t time) const {
    struct stat status{};
    return fstat(descriptor_, &status) == 0 &&
           int64_t{status.st_mtim.tv_sec} * 1000000000 + status.st_mtim.tv_nsec == time;
}

} // namespace hexloom::os
