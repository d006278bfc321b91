#pragma once

#include <cstddef>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "diagnostics/result.h"

namespace hexloom::os {

/// A child that answers each message with one of the same size. Its standard input is a socket that
/// carries both. It does not get the terminal's signals, such as the Ctrl-C with which a user ends
/// an answer.
class ChildProcess {
public:
    ~ChildProcess() { finish(); }

    /// `command` begins with the program, which is looked for on the PATH if it has no slash.
    Result<> start(std::vector<std::string> command);
    /// From any thread.
    void kill();
    /// Ends the child if need be, and says how it ended.
    std::string finish();

    /// Sends the message, perhaps with a descriptor of shared memory, and overwrites it with the
    /// answer. False if the child is gone.
    [[nodiscard]] bool exchange(std::span<std::byte> message,
                                std::optional<int> descriptor = {}) const;

private:
    std::mutex mutex_; ///< so that no signal goes to a number that has been reused
    [[maybe_unused]] int child_ = 0;
    [[maybe_unused]] int socket_ = -1;
};

} // namespace hexloom::os
