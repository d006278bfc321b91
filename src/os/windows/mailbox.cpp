#include "os/mailbox.h"

#include <chrono>
#include <cstdlib>
#include <thread>

#include "os/windows/win32.h"

namespace hexloom::os {
namespace {

constexpr DWORD mailbox_bytes = 64 << 10;

std::wstring pipe_named(std::string_view name) { return LR"(\\.\pipe\)" + win32::wide(name); }

struct MailboxWatch {
    Handle pipe;
    std::function<void(Mailbox::Silence)> on_silence;

    void check(Mailbox::Silence silence) const {
        if (DWORD bytes = 0;
            !PeekNamedPipe(pipe.get(), nullptr, 0, nullptr, &bytes, nullptr) || bytes == 0) {
            on_silence(silence);
        }
    }
};

} // namespace

void Mailbox::send(std::string_view name, std::string_view message) {
    // The reader may not act as our user.
    const Handle pipe = win32::open_shared(pipe_named(name).c_str(), GENERIC_WRITE, OPEN_EXISTING,
                                           SECURITY_SQOS_PRESENT | SECURITY_ANONYMOUS);
    DWORD mode = PIPE_NOWAIT;
    if (DWORD written = 0; pipe && SetNamedPipeHandleState(pipe.get(), &mode, nullptr, nullptr)) {
        WriteFile(pipe.get(), message.data(), message.size(), &written, nullptr);
    }
}

std::string Mailbox::watch(int patience_seconds, const std::function<void(Silence)>& on_silence) {
    std::string name = text("hexloom-{}", GetCurrentProcessId());
    Handle pipe = win32::own(CreateNamedPipeW(
        pipe_named(name).c_str(), PIPE_ACCESS_INBOUND | FILE_FLAG_FIRST_PIPE_INSTANCE,
        PIPE_REJECT_REMOTE_CLIENTS, 1, 0, mailbox_bytes, 0, nullptr));
    if (pipe) { // only the first in a process
        static const auto* const watch = new MailboxWatch{std::move(pipe), on_silence};
        static_cast<void>(std::atexit([] { watch->check(Silence::Ended); }));
        std::thread([patience_seconds] {
            std::this_thread::sleep_for(std::chrono::seconds(patience_seconds));
            watch->check(Silence::Overdue);
        }).detach();
    }
    return name;
}

} // namespace hexloom::os
