#include <algorithm>

#include "targets/hexagon/host/fastrpc.h"

namespace hexloom::npu {
namespace {

/// Most codes mean the same from either side. A few numbers are Linux's error numbers on the host,
/// and something else when the NPU gives them.
enum class Side { Either, Host, Npu };

struct CodeRow {
    Side side;
    uint32_t codes[8]; ///< as in inc/AEEStdErr.h of qualcomm/fastrpc; the rest are 0
    const char* meaning;
};

constexpr CodeRow code_rows[] = {
    {Side::Host,
     {RemoteNoSuchProcess, RemoteConnectionReset},
     "our process on the NPU has crashed, or the NPU has restarted; start the program again, and "
     "send us the output of 'hexloom doctor' if it recurs"},
    {Side::Either,
     {RemoteBadState, RemoteBadHandle, 0x30, 0x41, 0x46},
     "our process on the NPU has crashed, or was ended by the system; start the program again, and "
     "send us the output of 'hexloom doctor' if it recurs"},
    {Side::Host, {0x2E}, "a signal interrupted a call to the NPU; start the program again"},
    {Side::Npu,
     {0x68, 0x191, 0x192, 0x193},
     "shared memory has run out, or the NPU's heap cannot grow; close other programs, or lower "
     "HEXLOOM_VMEM"},
    {Side::Either,
     {RemoteNoMemory, 0x67},
     "memory has run out; close other programs, or use a smaller model"},
    {Side::Either,
     {0x65, 0x66, 0x88, 0x14D},
     "the NPU's address space has no room; lower HEXLOOM_VMEM and HEXLOOM_MBUF"},
    {Side::Either,
     {RemoteUnableToLoad, 0x45, 0x201},
     "the NPU's loader refuses the file or cannot read it; keep it in a folder that everyone may "
     "read, such as /data/local/tmp, and check HEXLOOM_ARCH"},
    {Side::Either,
     {0x42, 0x52, 0x194},
     "the device library is damaged or of another release; install it again with the plug-in"},
    {Side::Either,
     {0x38, 0x69, 0x81, 0x82},
     "this system loads only signed code on its NPU; use HEXLOOM_TARGET=cpu"},
    {Side::Either,
     {RemoteNoPrivilege, RemoteUnsupported, 0x2B, 0x6C},
     "this system does not let unsigned code do that; use HEXLOOM_TARGET=cpu"},
    {Side::Either,
     {RemoteConnectionRefused},
     "this program may not open the NPU's device, and the system's DSP service does not answer; in "
     "Termux take /vendor/lib64 off LD_LIBRARY_PATH, or run from 'adb shell'"},
    {Side::Either,
     {RemoteBadDomain, RemoteNoDevice, RemoteCannotOpen, 0x43, 0x4B},
     "the NPU's device cannot be opened; on Linux, the user needs access to /dev/fastrpc-cdsp"},
    {Side::Either,
     {0x14F, 0x180, 0x200},
     "the NPU cannot start a process; on Linux, its firmware must be running, and the "
     "fastrpc_shell_unsigned_3 of that very firmware must be installed"},
    {Side::Either,
     {RemoteNoSession, 0x2D},
     "no session is left; name fewer in HEXLOOM_DEVICES, or close other programs that use the NPU"},
    {Side::Either,
     {RemoteAlready, 0x87},
     "it is in use already; name each session once in HEXLOOM_DEVICES"},
    {Side::Either,
     {0x0C, 0x20, 0x183, 0x190},
     "the NPU is busy, or is restarting; close other programs that use it, and try again"},
};

} // namespace

std::string meaning_of_code(int code) {
    const auto word = static_cast<uint32_t>(code);
    const bool from_npu = word - device_code_base < device_codes;
    const uint32_t number = from_npu ? word - device_code_base : word;
    for (const CodeRow& row : code_rows) {
        if (row.side != (from_npu ? Side::Host : Side::Npu) && number != 0 &&
            std::ranges::count(row.codes, number) > 0) {
            return row.meaning;
        }
    }
    return text("FastRPC fails without a reason that we know (code {:#x}); send us the system's "
                "log, from 'logcat -d -s adsprpc' or 'journalctl -b'",
                word);
}

} // namespace hexloom::npu
