#pragma once

#include "os/child_process.h"
#include "targets/hexagon/host/transport.h"

namespace hexloom::npu {

struct Message;

/// A child that stands for a process on the NPU, with the services of FastRPC's driver. Calls give
/// FastRPC's codes. It ends with the thread that has started it, at the latest.
class DeviceProcess : public os::ChildProcess {
public:
    int attach(int descriptor);
    int detach(int descriptor);
    int invoke(Scalars scalars, RemoteArgument* arguments);

private:
    int send(Message& message);
};

} // namespace hexloom::npu
