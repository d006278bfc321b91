#include "targets/hexagon/host/device_process.h"

#include <cstring>

#include "targets/hexagon/emulator/wire.h"

namespace hexloom::npu {

int DeviceProcess::send(Message& message) {
    const bool answered = exchange(
        std::as_writable_bytes(std::span(&message, 1)),
        message.kind == Message::Kind::Attach ? std::optional(message.descriptor) : std::nullopt);
    return answered ? message.result : RemoteConnectionReset;
}

int DeviceProcess::attach(int descriptor) {
    Message message{Message::Kind::Attach, descriptor};
    return send(message);
}

int DeviceProcess::detach(int descriptor) {
    Message message{Message::Kind::Detach, descriptor};
    return send(message);
}

int DeviceProcess::invoke(Scalars scalars, RemoteArgument* arguments) {
    Message message{.kind = Message::Kind::Invoke, .scalars = scalars.word};
    const uint32_t buffers = scalars.inputs() + scalars.outputs();
    for (uint32_t i = 0; i < buffers; ++i) {
        const auto [data, bytes] = arguments[i].buffer;
        if (i >= Message::max_buffers || bytes > Message::max_buffer_bytes) {
            return RemoteBadParameter;
        }
        message.bytes[i] = bytes;
        std::memcpy(message.buffers[i], data, i < scalars.inputs() ? bytes : 0);
    }
    const int result = send(message);
    for (uint32_t i = scalars.inputs(); i < buffers && result == 0; ++i) {
        std::memcpy(arguments[i].buffer.data, message.buffers[i], arguments[i].buffer.bytes);
    }
    return result;
}

} // namespace hexloom::npu
