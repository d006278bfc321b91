#include "os/mailbox.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstddef>

#include "os/file.h"
#include "os/posix/linux_numbers.h"

namespace hexloom::os {
namespace {

constexpr size_t name_offset = offsetof(sockaddr_un, sun_path) + 1;

[[noreturn]] void wait_for_message(int mailbox, pid_t program, int patience_seconds,
                                   const std::function<void(Mailbox::Silence)>& on_silence) {
    // A reader of the program's output must see its end, and Ctrl-C is the program's.
    close(STDIN_FILENO);
    close(STDOUT_FILENO);
    static_cast<void>(std::signal(SIGINT, SIG_IGN));
    // Android before 12 kills whoever makes this call, so the program itself must not.
    const auto process = static_cast<int>(syscall(SYS_pidfd_open, program, 0));
    const bool has_ended = process < 0 && errno == ESRCH;
    pollfd events[] = {{mailbox, POLLIN, 0}, {process, POLLIN, 0}};
    if (process >= 0 && poll(events, 2, patience_seconds * 1000) == 0) {
        on_silence(Mailbox::Silence::Overdue);
        poll(events, 2, -1);
    }
    if ((has_ended || events[1].revents != 0) && poll(events, 1, 0) == 0) {
        on_silence(Mailbox::Silence::Ended);
    }
    _exit(0);
}

} // namespace

void Mailbox::send(std::string_view name, std::string_view message) {
    sockaddr_un address{.sun_family = AF_UNIX};
    const size_t length = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
    const Handle sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    sendto(sender.get(), message.data(), message.size(), MSG_NOSIGNAL,
           reinterpret_cast<sockaddr*>(&address), static_cast<socklen_t>(name_offset + length));
}

std::string Mailbox::watch(int patience_seconds, const std::function<void(Silence)>& on_silence) {
    const pid_t program = getpid();
    std::string name = "hexloom-" + std::to_string(program);
    sockaddr_un address{.sun_family = AF_UNIX};
    const auto length = static_cast<socklen_t>(
        name_offset + name.copy(address.sun_path + 1, sizeof address.sun_path - 1));
    const Handle mailbox(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (bind(mailbox.get(), reinterpret_cast<sockaddr*>(&address), length) == 0) {
        const pid_t between = fork();
        if (between == 0) {
            if (fork() == 0) {
                wait_for_message(mailbox.get(), program, patience_seconds, on_silence);
            }
            _exit(0);
        }
        if (between > 0) {
            waitpid(between, nullptr, 0);
        }
    }
    return name;
}

} // namespace hexloom::os
