#include "os/file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/scope_exit.h"
#include "os/failure.h"
#include "os/output_file.h"
#include "os/posix/linux_numbers.h"

namespace hexloom::os {
namespace {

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

/// A write that gives EPIPE without the signal. How the process handles that is not ours to change.
ssize_t write_without_sigpipe(int descriptor, std::span<const uint8_t> bytes) {
    sigset_t broken_pipe;
    sigset_t before;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    const int failure = errno;
    if (written < 0 && failure == EPIPE) {
        const timespec at_once{};
        sigtimedwait(&broken_pipe, nullptr, &at_once);
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    errno = failure;
    return written;
}

} // namespace

Handle::~Handle() {
    if (*this) {
        close(native_);
    }
}

Result<> Handle::write(std::span<const uint8_t> bytes, std::optional<uint64_t> offset) const {
    if (offset) {
        lseek(native_, static_cast<off_t>(*offset), SEEK_SET);
    }
    while (!bytes.empty()) {
        const ssize_t written = write_without_sigpipe(native_, bytes);
        if (written >= 0) {
            bytes = bytes.subspan(written);
        } else if (errno == EAGAIN) {
            if (pollfd room{native_, POLLOUT, 0}; poll(&room, 1, reader_timeout_ms) == 0) {
                return error("its reader has taken nothing for {} s", reader_timeout_ms / 1000);
            }
        } else if (errno != EINTR) {
            return errno == EPIPE ? error("its reader has gone") : failure_of(errno);
        }
    }
    return Done{};
}

Result<> Handle::cut_to(uint64_t bytes) const {
    return ftruncate(native_, static_cast<off_t>(bytes)) == 0 ? Result<>(Done{})
                                                              : failure_of(errno);
}

bool Handle::try_lock(bool exclusive) const {
    return flock(native_, (exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

void Handle::unlock() const { flock(native_, LOCK_UN); }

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
    : handle_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (struct stat status{}; fstat(handle_.get(), &status) == 0) {
        status_ = if_regular(status);
    }
}

bool File::is_own() const { return status_->owner == geteuid(); }

bool File::read(uint64_t offset, std::span<uint8_t> to) const {
    return pread(handle_.get(), to.data(), to.size(), static_cast<off_t>(offset)) == std::ssize(to);
}

bool File::map_over(std::span<uint8_t> pages) const {
    const auto map = [&](int flags, int descriptor) {
        return mmap(pages.data(), pages.size(), PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_FIXED | flags, descriptor, 0) != MAP_FAILED;
    };
    static_cast<void>(handle_.try_lock(false)); // which lasts as long as the mapping
    if (map(0, handle_.get())) {
        return true;
    }
    map(MAP_ANONYMOUS, -1); // the failed call may have left a hole
    return false;
}

bool File::times_follow_mappings() const {
    // Not tmpfs, whose pages are never protected again; nor those that only pass writes on, such as
    // overlayfs, FUSE and network file systems. The last two here cannot be written at all.
    constexpr uint32_t known[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                  F2FS_SUPER_MAGIC, SQUASHFS_MAGIC,  EROFS_SUPER_MAGIC_V1};
    struct statfs system{};
    return fstatfs(handle_.get(), &system) == 0 &&
           std::ranges::count(known, static_cast<uint32_t>(system.f_type)) > 0;
}

bool File::flush() const { // a file system that cannot be written has no such call
    return fdatasync(handle_.get()) == 0 || errno == EINVAL || errno == EROFS;
}

void File::touch() const {
    const timespec times[2] = {{0, UTIME_NOW}, {0, UTIME_OMIT}};
    futimens(handle_.get(), times);
}

void File::set_permissions(uint32_t permissions) const { fchmod(handle_.get(), permissions); }

Result<> write_atomically(const std::string& path, const NewFile& file) {
    if (file.parts[0].size() + file.parts[1].size() + file.parts[2].size() > max_file_bytes()) {
        return failure_of(EFBIG);
    }
    std::string temporary = text("{}{}XXXXXX", path, partial_mark);
    const Handle out(mkostemp(temporary.data(), O_CLOEXEC));
    if (!out) {
        return failure_of(errno);
    }
    const ScopeExit unless_renamed([&] { unlink(temporary.c_str()); });
    fchmod(out.get(), file.permissions); // which not every file system has
    for (const std::span<const uint8_t> part : file.parts) {
        HEXLOOM_TRY(out.write(part, std::nullopt));
    }
    const timespec times[2] = {{0, UTIME_NOW}, {file.modified_seconds, 0}};
    const bool is_whole = futimens(out.get(), times) == 0 && fdatasync(out.get()) == 0 &&
                          std::rename(temporary.c_str(), path.c_str()) == 0;
    return is_whole ? Result<>(Done{}) : failure_of(errno);
}

Result<bool> OutputFile::open_alone() {
    handle_ =
        Handle(open(path_.c_str(), O_WRONLY | O_CREAT | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0666));
    if (!handle_) {
        return errno == ENXIO ? error("it is a pipe that nobody reads, or a socket")
                              : failure_of(errno);
    }
    struct stat status{};
    regular_ = fstat(handle_.get(), &status) == 0 && S_ISREG(status.st_mode);
    return S_ISCHR(status.st_mode) || handle_.try_lock();
}

} // namespace hexloom::os
