#include "os/child_process.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <utility>

#include "os/failure.h"

// Termux compiles for Android 7, which lacks posix_spawn. Only the emulator is a child process.
#if !defined(__ANDROID__) || __ANDROID_API__ >= 28
#define HEXLOOM_CAN_SPAWN
#include <spawn.h>
#endif

namespace hexloom::os {
namespace {

template <class Call> auto uninterrupted(const Call& call) {
    auto result = call();
    while (result < 0 && errno == EINTR) {
        result = call();
    }
    return result;
}

} // namespace

#ifndef HEXLOOM_CAN_SPAWN
Result<> ChildProcess::start(std::vector<std::string> /*command*/) {
    return error("that needs a build for Android 9 or later");
}
#else
Result<> ChildProcess::start(std::vector<std::string> command) {
    std::vector<char*> arguments(command.size() + 1);
    for (size_t i = 0; i < command.size(); ++i) {
        arguments[i] = command[i].data();
    }
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        return failure_of(errno);
    }
    socket_ = ends[0];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    const std::scoped_lock lock(mutex_);
    const int failure =
        posix_spawnp(&child_, arguments[0], &actions, &attributes, arguments.data(), environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (failure != 0) {
        child_ = 0;
        return failure_of(failure);
    }
    return Done{};
}
#endif

void ChildProcess::kill() {
    const std::scoped_lock lock(mutex_);
    if (child_ != 0) {
        ::kill(child_, SIGKILL);
    }
}

std::string ChildProcess::finish() {
    kill();
    const std::scoped_lock lock(mutex_);
    int status = 0;
    if (const pid_t child = std::exchange(child_, 0)) {
        uninterrupted([&] { return waitpid(child, &status, 0); });
    }
    if (socket_ >= 0) {
        close(std::exchange(socket_, -1));
    }
    return WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                               : text("exit status {}", WEXITSTATUS(status));
}

bool ChildProcess::exchange(std::span<std::byte> message, std::optional<int> descriptor) const {
    iovec part{message.data(), message.size()};
    msghdr header{.msg_iov = &part, .msg_iovlen = 1};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
    if (descriptor) {
        header.msg_control = control;
        header.msg_controllen = sizeof control;
        cmsghdr* passed = CMSG_FIRSTHDR(&header);
        passed->cmsg_len = CMSG_LEN(sizeof(int));
        passed->cmsg_level = SOL_SOCKET;
        passed->cmsg_type = SCM_RIGHTS;
        std::memcpy(CMSG_DATA(passed), &*descriptor, sizeof(int));
    }
    const auto bytes = std::ssize(message);
    return uninterrupted([&] { return sendmsg(socket_, &header, MSG_NOSIGNAL); }) == bytes &&
           uninterrupted([&] { return recv(socket_, message.data(), message.size(), 0); }) == bytes;
}

} // namespace hexloom::os
