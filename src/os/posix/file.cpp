#include "os/file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "os/failure.h"
#include "os/posix/linux_numbers.h"

namespace hexloom::os {
namespace {

constexpr std::string_view partial_suffix = ".partial-XXXXXX";

std::optional<FileStatus> if_regular(const struct stat& status) {
    const auto nanoseconds = [](const timespec& time) {
        return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1000000000 + time.tv_nsec);
    };
    if (!S_ISREG(status.st_mode)) {
        return std::nullopt;
    }
    return FileStatus{status.st_dev,
                      status.st_ino,
                      static_cast<uint64_t>(status.st_size),
                      nanoseconds(status.st_mtim),
                      nanoseconds(status.st_ctim),
                      status.st_mode & 0777,
                      status.st_uid};
}

bool write_all(int descriptor, std::span<const uint8_t> bytes) {
    while (!bytes.empty()) {
        const ssize_t written = write(descriptor, bytes.data(), bytes.size());
        if (written < 0 && errno != EINTR) {
            return false;
        }
        bytes = bytes.subspan(written < 0 ? 0 : written);
    }
    return true;
}

} // namespace

std::optional<FileStatus> status_of(const char* path) {
    struct stat status{};
    return stat(path, &status) == 0 ? if_regular(status) : std::nullopt;
}

std::optional<FileStatus> status_in(int folder, const char* name) {
    struct stat status{};
    return fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 ? if_regular(status)
                                                                    : std::nullopt;
}

File::File(const std::string& path)
    : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (struct stat status{}; descriptor_ >= 0 && fstat(descriptor_, &status) == 0) {
        status_ = if_regular(status);
    }
}

File::~File() {
    if (descriptor_ >= 0) {
        close(descriptor_);
    }
}

bool File::is_own() const { return status_->owner == geteuid(); }

bool File::read(uint64_t offset, std::span<uint8_t> to) const {
    return pread(descriptor_, to.data(), to.size(), static_cast<off_t>(offset)) == std::ssize(to);
}

bool File::map_over(std::span<uint8_t> pages) const {
    const auto map = [&](int flags, int descriptor) {
        return mmap(pages.data(), pages.size(), PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_FIXED | flags, descriptor, 0) != MAP_FAILED;
    };
    flock(descriptor_, LOCK_SH | LOCK_NB); // which lasts as long as the mapping
    if (map(0, descriptor_)) {
        return true;
    }
    map(MAP_ANONYMOUS, -1); // the failed call may have left a hole
    return false;
}

bool File::is_held() const {
    return flock(descriptor_, LOCK_EX | LOCK_NB) != 0 ? errno == EWOULDBLOCK
                                                      : flock(descriptor_, LOCK_UN) != 0;
}

bool File::times_follow_mappings() const {
    // Not tmpfs, whose pages are never protected again; nor those that only pass writes on, such as
    // overlayfs, FUSE and network file systems. The last two here cannot be written at all.
    constexpr uint32_t known[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                  F2FS_SUPER_MAGIC, SQUASHFS_MAGIC,  EROFS_SUPER_MAGIC_V1};
    struct statfs system{};
    return fstatfs(descriptor_, &system) == 0 &&
           std::ranges::count(known, static_cast<uint32_t>(system.f_type)) > 0;
}

bool File::flush() const { // a file system that cannot be written has no such call
    return fdatasync(descriptor_) == 0 || errno == EINVAL || errno == EROFS;
}

void File::touch() const {
    const timespec times[2] = {{0, UTIME_NOW}, {0, UTIME_OMIT}};
    futimens(descriptor_, times);
}

void File::set_permissions(uint32_t permissions) const { fchmod(descriptor_, permissions); }

Result<> write_atomically(const std::string& path, const NewFile& file) {
    if (file.parts[0].size() + file.parts[1].size() + file.parts[2].size() > max_file_bytes()) {
        return failure_of(EFBIG);
    }
    std::string temporary = path + std::string(partial_suffix);
    const int descriptor = mkostemp(temporary.data(), O_CLOEXEC);
    if (descriptor < 0) {
        return failure_of(errno);
    }
    fchmod(descriptor, file.permissions); // which not every file system has
    const timespec times[2] = {{0, UTIME_NOW}, {file.modified_seconds, 0}};
    const auto write_part = [&](std::span<const uint8_t> part) {
        return write_all(descriptor, part);
    };
    const bool written = std::ranges::all_of(file.parts, write_part) &&
                         futimens(descriptor, times) == 0 && fdatasync(descriptor) == 0 &&
                         std::rename(temporary.c_str(), path.c_str()) == 0;
    const int failure = errno;
    close(descriptor);
    if (!written) {
        unlink(temporary.c_str());
        return failure_of(failure);
    }
    return Done{};
}

std::optional<std::string_view> name_when_written(std::string_view name) {
    const size_t end = name.size() - std::min(name.size(), partial_suffix.size());
    const std::string_view mark = partial_suffix.substr(0, partial_suffix.find('X'));
    return name.size() > partial_suffix.size() && name.substr(end).starts_with(mark)
               ? std::optional(name.substr(0, end))
               : std::nullopt;
}

} // namespace hexloom::os
