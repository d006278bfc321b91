#pragma once

#include "os/child_process.h"
#include "targets/hexagon/host/transport.h"

namespace hexloom::npu {

struct Message;

/// A child that stands for a process on the NPU, with the services of FastRPC's driver. Calls give
/// FastRPC's codes.
class DeviceProcess {
public:
    /// The child ends with the calling thread, at the latest. `command` begins with the program.
    Result<> start(std::vector<std::string> command) { return child_.start(std::move(command)); }
    /// From any thread.
    void kill() { child_.kill(); }
    /// Ends the child if need be, and says how it ended.
    std::string finish() { return child_.finish(); }

    int attach(int descriptor);
    int detach(int descriptor);
    int invoke(Scalars scalars, RemoteArgument* arguments);

private:
    int exchange(Message& message);

    os::ChildProcess child_;
};

} // namespace hexloom::npu
