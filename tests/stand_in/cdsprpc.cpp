// A stand-in for libcdsprpc.so. Its rules and codes are those of qualcomm/fastrpc, and its numbers
// are written out again, so that a wrong one in the plug-in shows. A process on its NPU is the
// executor, which runs the very file that a phone would load.
//
// STAND_IN_VERSION is the chip's version: as FastRPC reports it, such as 8c73, or as v73; or
// the name of a row of costs, such as v73-small.
// STAND_IN_FAULT lists what is wrong: "no-device", "signed-only", "no-poll", "no-kill",
// "vendor-path" (the service cannot be reached if LD_LIBRARY_PATH has our folder), and those of the
// executor. With "calls" it prints a line for each call and each attachment.
// STAND_IN_LIBRARIES is a folder whose device libraries run in place of the plug-in's own.
// STAND_IN_CODE, in hex, is what opening a library fails with.
// STAND_IN_FIRMWARE is any text. Without it, each set of faults and costs has a firmware of its
// own, so that one chip's stored profile is not taken for another's.

#include <iostream>
#include <map>
#include <set>
#include <sstream>

#pragma GCC visibility push(default)
#include "targets/hexagon/host/cdsprpc.h"
#pragma GCC visibility pop
#include "targets/hexagon/host/device_process.h"

namespace hexloom::npu {

SharedBlock allocate_for_stand_in(size_t bytes);

namespace {

constexpr int domains = 8; ///< a session's number is its domain's plus a multiple of this
constexpr int sessions = 4;

struct Domain {
    bool reserved = false;
    bool may_be_unsigned = false;
    std::shared_ptr<DeviceProcess> process;
    std::set<int> mapped;
};

struct State {
    std::mutex mutex;
    std::map<int, Domain> domains;
    std::map<void*, SharedBlock> blocks;
};

/// Never destroyed, like the plug-in that calls us.
State& state = *new State; // NOLINT(cert-err58-cpp)

std::string setting(const char* name, const char* otherwise = "") {
    const char* value = std::getenv(name);
    return value != nullptr ? value : otherwise;
}

bool has_fault(const std::string& fault) {
    return ("," + setting("STAND_IN_FAULT") + ",").find("," + fault + ",") != std::string::npos;
}

/// Its two digits.
std::string version() {
    const std::string given = setting("STAND_IN_VERSION", "73");
    const size_t last = given.find_last_of("0123456789");
    return last != std::string::npos && last > 0 ? given.substr(last - 1, 2) : "00";
}

/// Such as "-small", or nothing.
std::string variant() {
    const std::string given = setting("STAND_IN_VERSION");
    return given.substr(std::min(given.find('-'), given.size()));
}

/// It is told in the upper half of the version, where a chip has zeros.
uint32_t firmware() {
    std::string chip;
    for (const char* name : {"VERSION", "FAULT", "KERNEL", "COSTS", "CLOCK", "LIBRARIES"}) {
        chip += setting(text("STAND_IN_{}", name).c_str()) + '\n';
    }
    return std::hash<std::string>()(setting("STAND_IN_FIRMWARE", chip.c_str())) & 0xFFFF;
}

/// The chip has two cores. Gives 0 for any other name.
int domain_named(std::string_view name) { return name == "cdsp" ? 3 : name == "cdsp1" ? 4 : 0; }

bool is_npu(int domain) {
    return domain >= 0 && domain < domains * sessions &&
           (domain % domains == 3 || domain % domains == 4);
}

std::shared_ptr<DeviceProcess> process_of(uint64_t domain) {
    const std::scoped_lock lock(state.mutex);
    return state.domains[static_cast<int>(domain)].process;
}

/// What stands in `text` between `before` and the next of `ends`.
std::string part(const std::string& text, const std::string& before, const char* ends) {
    const size_t at = text.find(before);
    const std::string rest = at == std::string::npos ? "" : text.substr(at + before.size());
    return rest.substr(0, rest.find_first_of(ends));
}

std::string find_library(const std::string& name) {
    const std::string usual = setting("DSP_LIBRARY_PATH", setting("ADSP_LIBRARY_PATH").c_str());
    std::istringstream list(setting("STAND_IN_LIBRARIES", usual.c_str()));
    std::vector<std::filesystem::path> folders;
    for (std::string folder; std::getline(list, folder, ';');) {
        folders.emplace_back(folder);
    }
    return find_file(folders, name);
}

int reserve_session(SessionRequest& request) {
    const int core = request.domain_name_length == 0 ? 0 : domain_named(request.domain_name);
    if (core == 0 || request.session_name_length == 0) {
        return RemoteBadParameter;
    }
    for (int session = 1; session < sessions; ++session) {
        if (Domain& domain = state.domains[core + session * domains]; !domain.reserved) {
            domain.reserved = true;
            request.domain = core + session * domains;
            request.session = session;
            return 0;
        }
    }
    return RemoteNoSession;
}

} // namespace

int remote_handle_control(uint32_t number, void* request, uint32_t bytes) {
    auto* words = static_cast<uint32_t*>(request);
    if (number != 2 || bytes != 12 || !is_npu(static_cast<int>(words[0])) || words[1] != 6) {
        return number != 2 ? RemoteUnsupported : RemoteBadParameter;
    }
    words[2] = firmware() << 16 | 0x8C00 | std::strtoul(version().c_str(), nullptr, 16);
    if (has_fault("vendor-path") &&
        setting("LD_LIBRARY_PATH").find("stand-in") != std::string::npos) {
        return 0x72;
    }
    return has_fault("no-device") ? RemoteNoDevice : 0;
}

int remote_session_control(uint32_t number, void* request, uint32_t bytes) {
    const std::scoped_lock lock(state.mutex);
    const int* words = static_cast<int*>(request);
    switch (number) {
    case 2:
        if (bytes != 8 || !is_npu(words[0])) {
            return RemoteBadParameter;
        }
        state.domains[words[0]].may_be_unsigned = words[1] != 0;
        return has_fault("signed-only") ? RemoteUnsupported : 0;
    case 6:
        if (has_fault("no-kill")) {
            return RemoteUnsupported;
        }
        if (bytes != 4 || !state.domains[words[0]].process) {
            return RemoteBadParameter;
        }
        state.domains[words[0]].process->kill();
        return 0;
    case 13:
        return bytes == 40 ? reserve_session(*static_cast<SessionRequest*>(request))
                           : RemoteBadParameter;
    default: return RemoteUnsupported;
    }
}

int remote_handle64_open(const char* uri, uint64_t* handle) {
    const int core = domain_named(part(uri, "&_dom=", "&"));
    const int number = core + domains * std::stoi("0" + part(uri, "&_session=", "&"));
    if (core == 0 || part(uri, "&_modver=", "&") != "1.0") {
        return RemoteBadParameter;
    }
    if (const std::string code = setting("STAND_IN_CODE"); !code.empty()) {
        return static_cast<int>(std::stoul(code, nullptr, 16));
    }
    const std::string library = find_library(part(uri, "file:///", "?"));
    std::unique_lock lock(state.mutex);
    Domain& domain = state.domains[number];
    if (library.empty() || !domain.may_be_unsigned || (number != core && !domain.reserved)) {
        return from_device(RemoteUnableToLoad);
    }
    if (!domain.process) {
        domain.process = std::make_shared<DeviceProcess>();
        if (!domain.process->start({STAND_IN_EXECUTOR, "serve", version() + variant(), library,
                                    part(uri, "?", "&")})) {
            return RemoteNoDevice;
        }
    }
    lock.unlock();
    std::string name = uri;
    auto length = static_cast<uint32_t>(name.size() + 1);
    RemoteArgument arguments[3] = {{{&length, 4}}, {{name.data(), length}}};
    *handle = number;
    const int code = process_of(number)->invoke({0x00020001}, arguments);
    if (code == from_device(RemoteUnableToLoad)) {
        remote_handle64_close(number);
    }
    return code;
}

int remote_handle64_control(uint64_t handle, uint32_t number, void* request, uint32_t bytes) {
    if (!process_of(handle)) {
        return RemoteBadHandle;
    }
    const auto* words = static_cast<const uint32_t*>(request);
    if (number != 1 || bytes != 8 || (words[0] == 3 && has_fault("no-poll"))) {
        return RemoteUnsupported;
    }
    if (words[0] == 3 && words[1] >= 10000) {
        return RemoteBadParameter;
    }
    if (has_fault("journal")) {
        std::cerr << text("stand-in saw: {} {} microseconds\n",
                          words[0] == 3 ? "polling for" : "waking within", words[1]);
    }
    return 0;
}

int remote_handle64_invoke(uint64_t handle, uint32_t scalars, RemoteArgument* arguments) {
    if (has_fault("calls")) {
        std::cerr << "stand-in counts: call\n";
    }
    const std::shared_ptr<DeviceProcess> process = process_of(handle);
    return process ? process->invoke({scalars}, arguments) : RemoteBadHandle;
}

int remote_handle64_close(uint64_t handle) {
    const std::shared_ptr<DeviceProcess> process = process_of(handle);
    if (!process) {
        return RemoteBadHandle;
    }
    RemoteArgument argument{};
    process->invoke({0x01000010}, &argument);
    const std::scoped_lock lock(state.mutex);
    state.domains.erase(static_cast<int>(handle));
    return 0;
}

void* rpcmem_alloc(int heap, uint32_t /*flags*/, int bytes) {
    const SharedBlock block = heap == 25 && bytes > 0 ? allocate_for_stand_in(bytes) : nullptr;
    const std::scoped_lock lock(state.mutex);
    return block ? (state.blocks[block->data] = block)->data : nullptr;
}

int rpcmem_to_fd(void* data) {
    const std::scoped_lock lock(state.mutex);
    return state.blocks.contains(data) ? state.blocks[data]->descriptor : -1;
}

void rpcmem_free(void* data) {
    const std::scoped_lock lock(state.mutex);
    state.blocks.erase(data);
}

int fastrpc_mmap(int domain, int descriptor, void* data, int offset, size_t bytes, int flags) {
    std::unique_lock lock(state.mutex);
    const auto block = state.blocks.find(data);
    if (!state.domains[domain].process || offset != 0 || flags != 3 ||
        block == state.blocks.end() || block->second->descriptor != descriptor ||
        bytes > block->second->bytes) {
        return RemoteBadParameter;
    }
    if (!state.domains[domain].mapped.insert(descriptor).second) {
        return RemoteAlready;
    }
    lock.unlock();
    if (has_fault("calls")) {
        std::cerr << "stand-in counts: attach\n";
    }
    return process_of(domain)->attach(descriptor) == 0 ? 0 : RemoteFailed;
}

int fastrpc_munmap(int domain, int descriptor, void* /*data*/, size_t /*bytes*/) {
    std::unique_lock lock(state.mutex);
    if (state.domains[domain].mapped.erase(descriptor) == 0) {
        return RemoteNoSuchMap;
    }
    lock.unlock();
    return process_of(domain)->detach(descriptor) == 0 ? 0 : RemoteFailed;
}

} // namespace hexloom::npu
