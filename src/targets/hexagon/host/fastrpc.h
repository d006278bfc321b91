#pragma once

#include "targets/hexagon/host/transport.h"

namespace hexloom::npu {

inline constexpr uint32_t max_cores = 2;

struct FastRpc;

/// Loads FastRPC's library, for good. Only the first call's folder counts.
Result<const FastRpc*> load_fastrpc(const std::string& vendor_folder);

/// Such as 73.
Result<uint32_t> ask_version(const FastRpc& fastrpc, uint32_t core);

/// The cause of one of FastRPC's error codes, and what to do about it.
std::string meaning_of_code(int code);

struct Destination {
    uint32_t core;
    uint32_t session; ///< 0 is the one that each program has; any other is reserved anew
    uint32_t version;
    std::filesystem::path library;
    bool poll;
    bool shares_core;
};

std::unique_ptr<Transport> fastrpc_transport(const FastRpc& fastrpc, Destination destination);

} // namespace hexloom::npu
