#pragma once

// A short message from any process of this machine to one that waits for it.

#include <functional>
#include <string>
#include <string_view>

namespace hexloom::os {

/// A datagram socket with an abstract name, or on Windows a named pipe. It leaves no file behind.
class Mailbox {
public:
    /// Never waits. A message to a name that nobody has is lost.
    static void send(std::string_view name, std::string_view message);

    enum class Silence : unsigned char { Overdue, Ended };

    /// Leaves behind a process that waits for one message, and gives its mailbox's name. If none
    /// has come after `patience_seconds`, or when this process ends, that one calls `on_silence`.
    /// It is no child of this one and outlasts an exec. If it cannot be started, the name reaches
    /// nobody. On Windows, which has no exec, a thread waits, with a copy of `on_silence`.
    static std::string watch(int patience_seconds, const std::function<void(Silence)>& on_silence);
};

} // namespace hexloom::os
