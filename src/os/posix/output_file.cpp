#include "os/output_file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <filesystem>

#include "os/failure.h"

namespace hexloom::os {
namespace {

constexpr int reader_timeout_ms = 2000;

/// A write that gives EPIPE without the signal. How the process handles that is not ours to change.
ssize_t write_without_sigpipe(int descriptor, std::string_view bytes) {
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

Result<> write_whole(int descriptor, std::string_view bytes) {
    while (!bytes.empty()) {
        const ssize_t written = write_without_sigpipe(descriptor, bytes);
        if (written >= 0) {
            bytes.remove_prefix(written);
        } else if (errno == EAGAIN) {
            if (pollfd room{descriptor, POLLOUT, 0}; poll(&room, 1, reader_timeout_ms) == 0) {
                return error("its reader has taken nothing for {} s", reader_timeout_ms / 1000);
            }
        } else if (errno != EINTR) {
            return errno == EPIPE ? error("its reader has gone") : failure_of(errno);
        }
    }
    return Done{};
}

} // namespace

Result<std::unique_ptr<OutputFile>> OutputFile::create(const std::string& path) {
    std::filesystem::path beside = path;
    beside.replace_extension(text(".{}{}", getpid(), beside.extension().string()));
    for (const std::string& name : {path, beside.string()}) {
        const int descriptor =
            open(name.c_str(), O_WRONLY | O_CREAT | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0666);
        if (descriptor < 0) {
            return errno == ENXIO ? error("it is a pipe that nobody reads, or a socket")
                                  : failure_of(errno);
        }
        auto file = std::make_unique<OutputFile>(name, descriptor);
        struct stat status{};
        file->regular_ = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
        // Where the file system has no locks, the file is taken to be free.
        const bool taken = !S_ISCHR(status.st_mode) && flock(descriptor, LOCK_EX | LOCK_NB) != 0 &&
                           errno == EWOULDBLOCK;
        if (!taken && file->regular_ && ftruncate(descriptor, 0) != 0) {
            return failure_of(errno);
        }
        if (!taken) {
            return file;
        }
        if (!file->regular_) {
            break;
        }
    }
    return error("another process is writing it");
}

OutputFile::~OutputFile() { close(descriptor_); }

Result<> OutputFile::append(std::string_view text, std::string_view ending) {
    if (!regular_) {
        return write_whole(descriptor_, text);
    }
    if (bytes_ + text.size() + ending.size() > max_file_bytes()) {
        return failure_of(EFBIG);
    }
    const auto end = static_cast<off_t>(bytes_);
    lseek(descriptor_, end, SEEK_SET);
    Result<> written = write_whole(descriptor_, std::string(text).append(ending));
    if (written) {
        bytes_ += text.size();
    } else if (ftruncate(descriptor_, end) == 0 && end > 0) {
        lseek(descriptor_, end, SEEK_SET);
        static_cast<void>(write_whole(descriptor_, ending));
    }
    return written;
}

} // namespace hexloom::os
