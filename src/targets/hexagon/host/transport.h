#pragma once

// The way to one process on an NPU. All but `allocate` and `kill` are called from one thread, and
// may block for ever.

#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "diagnostics/result.h"
#include "os/pages.h"
#include "targets/hexagon/protocol/protocol.h"
#include "targets/hexagon/protocol/remote.h"

namespace hexloom::npu {

/// Memory that any process of a transport's kind can map.
using Block = os::SharedMemory;

/// The last owner frees the memory.
using SharedBlock = std::shared_ptr<const Block>;

/// What a transport knows before it has asked the device library.
struct Traits {
    std::string target;
    std::string name;
    uint32_t default_workers; ///< at most
    uint64_t address_window;
    /// Kept behind buffers and the scratchpad: on silicon, an unaligned vector access may touch
    /// the vector after its last byte.
    uint32_t spare_bytes;
    uint32_t version; ///< of Hexagon
    /// Whether an earlier session of this program is on the same core.
    bool shares_core = false;
};

class Transport {
public:
    explicit Transport(Traits its_traits) : traits(std::move(its_traits)) {}
    Transport(const Transport&) = delete;
    Transport& operator=(const Transport&) = delete;
    virtual ~Transport() = default;

    virtual Result<> open() = 0;
    virtual void close() = 0;
    /// Ends the process, so that a call that it does not answer returns.
    virtual void kill() = 0;

    virtual Result<SharedBlock> allocate(size_t bytes) = 0;
    /// Lets the process map a block.
    virtual Result<> attach(const Block& block) = 0;
    virtual void detach(const Block& block) = 0;

    /// After an error the process is of no further use.
    virtual Result<> invoke(Scalars scalars, RemoteArgument* arguments) = 0;

    template <class Request> Result<Reply> call(Request request) {
        Reply reply{};
        RemoteArgument arguments[] = {{{&request, sizeof request}}, {{&reply, sizeof reply}}};
        const Scalars scalars = Scalars::of(static_cast<uint32_t>(Request::method), 1, 1);
        HEXLOOM_TRY(invoke(scalars, arguments));
        return reply;
    }

    /// What may have kept the process from starting threads, beginning with "; ". Or nothing.
    [[nodiscard]] virtual std::string limits() const { return {}; }

    const Traits traits;
};

/// What went wrong on the device, and what to do about it.
Error explain(Problem problem);

/// The folders in which the device's files are looked for: that of the plug-in, or of the program
/// that Hexloom is part of, and then where that program's plug-in is installed.
std::vector<std::filesystem::path> device_folders();

/// Empty if no folder has it.
std::filesystem::path find_file(std::span<const std::filesystem::path> folders,
                                const std::string& name);

} // namespace hexloom::npu
