// Fault: "idle-kernel", with which the kernel whose place in the table is STAND_IN_KERNEL does
// none of its tasks.

#include "serve.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <span>

#include "batch/checksum.h"
#include "batch/format.h"
#include "chip/memory.h"
#include "counts.h"
#include "report.h"
#include "system/services.h"
#include "targets/hexagon/emulator/wire.h"
#include "targets/hexagon/protocol/remote.h"

namespace hexloom::executor {
namespace {

using namespace npu;

/// A call as the device sees it. An argument is an address and a size, or a handle.
struct DeviceCall {
    uint64_t arguments[Message::max_buffers + 1];
    Message message;
};

/// False at the end of the input.
bool receive(Message& message, int& descriptor) {
    iovec part{&message, sizeof message};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
    msghdr header{.msg_iov = &part,
                  .msg_iovlen = 1,
                  .msg_control = control,
                  .msg_controllen = sizeof control};
    const bool whole = recvmsg(STDIN_FILENO, &header, 0) == sizeof message;
    std::memcpy(&descriptor, CMSG_DATA(reinterpret_cast<cmsghdr*>(control)), sizeof descriptor);
    return whole;
}

void take_tasks_away(const RunRequest& request) {
    static const auto code = static_cast<KernelCode>(std::stoi(setting("STAND_IN_KERNEL")));
    for (const uint32_t address : std::span(request.jobs, request.count)) {
        const auto job = read_as<Job>(readable(address, sizeof(Job), true));
        uint8_t* batch = writable(address + job.batch_at, job.batch_bytes, true);
        const auto header = read_as<BatchHeader>(batch);
        auto* commands =
            reinterpret_cast<Command*>(batch + sizeof header + header.tensors * sizeof(TensorDesc));
        for (Command& command : std::span(commands, header.commands)) {
            command.tasks = command.code == code ? 0 : command.tasks;
        }
        write_as(batch, batch_checksum(batch, header.bytes));
    }
}

int invoke(uint32_t entry, DeviceCall& call) {
    static uint64_t handle;
    const Message& message = call.message;
    const Scalars scalars{message.scalars};
    // The library never learns that its last handle is closed.
    if (scalars.word == close_scalars.word) {
        audit_threads();
        audit_votes();
        audit_resources();
        record("the end of a process");
        return 0;
    }
    const uint32_t buffers = scalars.inputs() + scalars.outputs();
    if (entry == 0 || buffers > Message::max_buffers) {
        return entry == 0 ? from_device(RemoteUnableToLoad) : RemoteBadParameter;
    }
    for (uint32_t i = 0; i < buffers; ++i) {
        call.arguments[i] = uint64_t{message.bytes[i]} << 32 | (message.buffers[i] - device_view);
    }
    call.arguments[buffers] = handle;
    const bool runs_jobs = static_cast<Method>(scalars.method()) == Method::Run;
    const auto run = [&] {
        const uint32_t result =
            run_call(entry, {static_cast<uint32_t>(handle), static_cast<uint32_t>(handle >> 32),
                             scalars.word, call_data_start});
        const Ticks overhead = timing.call + (runs_jobs ? timing.host_share : 0);
        self->now += overhead;
        totals.overhead_ticks += overhead;
        return result;
    };
    const auto& request = *reinterpret_cast<const RunRequest*>(message.buffers[0]);
    if (runs_jobs && has_fault("idle-kernel")) {
        take_tasks_away(request);
    }
    const uint32_t result = runs_jobs ? count_call(request, run) : run();
    handle = call.arguments[buffers];
    return static_cast<int>(result);
}

} // namespace

void serve(uint32_t entry) {
    // Ends us even in the middle of a batch. If the parent is gone already, so is the socket.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    mark(call_data_start, sizeof(DeviceCall), Line::Stack);
    auto& call = *reinterpret_cast<DeviceCall*>(device_view + call_data_start);
    Message& message = call.message;
    for (int descriptor = -1; receive(message, descriptor);) {
        message.result = 0;
        if (message.kind == Message::Kind::Attach) {
            attach(message.descriptor, descriptor);
        } else if (message.kind == Message::Kind::Detach) {
            message.result = detach(message.descriptor) ? 0 : RemoteNoSuchMap;
        } else {
            message.result = invoke(entry, call);
        }
        send(STDIN_FILENO, &message, sizeof message, MSG_NOSIGNAL);
    }
}

} // namespace hexloom::executor
