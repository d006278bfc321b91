#include "targets/hexagon/emulator/linux.h"
#include "targets/hexagon/emulator/wire.h"
#include "targets/hexagon/protocol/remote.h"

__asm__(".text\n"
        ".globl _start\n"
        "_start:\n"
        "  r29 = and(r29, #-128)\n"
        "  jump serve_parent\n");

extern "C" hexloom::npu::EntryPoint hexloom_skel_handle_invoke;

namespace hexloom::npu {
namespace {

/// False at the end of the input.
bool receive(Message& message, int32_t& descriptor) {
    struct {
        uint32_t bytes, level, type;
        int32_t descriptor;
    } passed{.descriptor = -1};
    const uint32_t part[] = {address_of(&message), sizeof message};
    uint32_t header[] = {0, 0, address_of(part), 1, address_of(&passed), sizeof passed, 0};
    const uint32_t bytes = system_call(Linux::ReceiveMessage, 0, address_of(header));
    descriptor = passed.descriptor;
    return bytes == sizeof message;
}

int invoke(Message& message) {
    const Scalars scalars{message.scalars};
    const uint32_t buffers = scalars.inputs() + scalars.outputs();
    if (buffers > Message::max_buffers) {
        return RemoteBadParameter;
    }
    RemoteArgument arguments[Message::max_buffers + 1]; // and a handle, which the library ignores
    for (uint32_t i = 0; i < buffers; ++i) {
        arguments[i].buffer = {message.buffers[i], message.bytes[i]};
    }
    return hexloom_skel_handle_invoke(0, scalars.word, arguments);
}

} // namespace

/// Passes the parent's calls to the device library, until the parent is gone.
extern "C" [[noreturn]] void serve_parent() {
    // Ends us even in the middle of a batch. If the parent is gone already, so is the socket.
    constexpr uint32_t signal_at_parents_death = 1;
    constexpr uint32_t kill = 9;
    system_call(Linux::ProcessControl, signal_at_parents_death, kill);
    Message message;
    for (int32_t descriptor = -1; receive(message, descriptor);) {
        if (message.kind == Message::Kind::Attach) {
            message.result = attach(message.descriptor, descriptor) ? 0 : RemoteFailed;
        } else if (message.kind == Message::Kind::Detach) {
            message.result = detach(message.descriptor) ? 0 : RemoteNoSuchMap;
        } else {
            message.result = invoke(message);
        }
        system_call(Linux::Write, 0, address_of(&message), sizeof message);
    }
    system_call(Linux::ExitGroup);
    __builtin_unreachable();
}

} // namespace hexloom::npu
