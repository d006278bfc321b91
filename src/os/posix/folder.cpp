#include "os/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "os/failure.h"

namespace hexloom::os {

Result<> make_folder(const std::string& path, uint32_t permissions) {
    return mkdir(path.c_str(), permissions) == 0 || errno == EEXIST ? Result<>(Done{})
                                                                    : failure_of(errno);
}

Result<std::filesystem::path> make_unique_folder() {
    std::error_code failure;
    std::string name = std::filesystem::temp_directory_path(failure) / "hexloom-XXXXXX";
    if (failure || mkdtemp(name.data()) == nullptr) {
        return failure_of(failure ? failure.value() : errno);
    }
    return std::filesystem::path(name);
}

Folder::Folder(const std::string& path)
    : handle_(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)),
      is_missing_(!handle_ && errno == ENOENT) {
    if (!handle_) {
        opened_ = failure_of(errno);
    }
}

const Handle& Folder::lockable() { return handle_; }

std::vector<Folder::Item> Folder::files() const {
    const int own = openat(handle_.get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const std::unique_ptr<DIR, int (*)(DIR*)> list(own >= 0 ? fdopendir(own) : nullptr, closedir);
    if (!list && own >= 0) { // an empty list would pass for an empty folder
        close(own);
        throw std::bad_alloc();
    }
    std::vector<Item> items;
    while (const dirent* entry = list ? readdir(list.get()) : nullptr) {
        if (const std::optional<FileStatus> status = status_in(handle_.get(), entry->d_name)) {
            items.push_back({entry->d_name, *status});
        }
    }
    return items;
}

Result<> Folder::remove(const std::string& name) const {
    if (unlinkat(handle_.get(), name.c_str(), 0) != 0 && errno != ENOENT) {
        return failure_of(errno);
    }
    return Done{};
}

uint64_t Folder::free_bytes() const {
    struct statvfs disk{};
    const bool tells = fstatvfs(handle_.get(), &disk) == 0 && disk.f_blocks > 0;
    return tells ? uint64_t{disk.f_bavail} * disk.f_frsize : UINT64_MAX / 2;
}

int64_t Folder::stamp() const {
    // The system's own times are never in the past.
    timespec times[2] = {{0, UTIME_OMIT}, {}};
    clock_gettime(CLOCK_REALTIME, &times[1]);
    times[1].tv_sec -= 1;
    futimens(handle_.get(), times);
    return int64_t{times[1].tv_sec} * 1000000000 + times[1].tv_nsec;
}

bool Folder::is_stamped(int64_t time) const {
    struct stat status{};
    return fstat(handle_.get(), &status) == 0 &&
           int64_t{status.st_mtim.tv_sec} * 1000000000 + status.st_mtim.tv_nsec == time;
}

} // namespace hexloom::os
