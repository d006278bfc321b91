#include "targets/hexagon/host/fastrpc.h"

#include <atomic>
#include <climits>

#include "diagnostics/log.h"
#include "host/machine/hexagon.h"
#include "os/environment.h"
#include "os/npu_driver.h"
#include "os/path.h"
#include "targets/hexagon/host/cdsprpc.h"

namespace hexloom::npu {

struct FastRpc {
    decltype(&remote_handle_control) control;
    decltype(&remote_session_control) session_control;
    decltype(&remote_handle64_open) open;
    decltype(&remote_handle64_control) handle_control;
    decltype(&remote_handle64_invoke) invoke;
    decltype(&remote_handle64_close) close;
    decltype(&rpcmem_alloc) allocate;
    decltype(&rpcmem_to_fd) descriptor;
    decltype(&rpcmem_free) free;
    decltype(&fastrpc_mmap) map;
    decltype(&fastrpc_munmap) unmap;
};

namespace {

const char* const domain_names[max_cores] = {"cdsp", "cdsp1"};
/// Mainline Linux cannot kill a process on the NPU. Another would only wait for its resources.
std::atomic<bool> is_stuck[max_cores];

/// The loader reads DSP_LIBRARY_PATH if that is set, and searches the system's folders afterwards.
void add_to_search_path(const std::string& folder) {
    const char* name =
        os::environment("DSP_LIBRARY_PATH") != nullptr ? "DSP_LIBRARY_PATH" : "ADSP_LIBRARY_PATH";
    const char* others = os::environment(name);
    if (others == nullptr) {
        os::set_environment(name, folder);
    } else if (others != folder && !std::string_view(others).starts_with(folder + ';')) {
        os::set_environment(name, text("{};{}", folder, others));
    }
}

Result<FastRpc> load(const std::filesystem::path& vendor_folder) {
    const os::LoadedLibrary library = HEXLOOM_TRY(
        os::open_fastrpc_library(vendor_folder).reworded("FastRPC cannot be loaded ({})"));
    const char* missing = nullptr;
    const auto find = [&]<class Function>(Function*& function, const char* name) {
        function = library.find<Function>(name);
        missing = function == nullptr ? name : missing;
    };
    FastRpc fastrpc{};
    find(fastrpc.control, "remote_handle_control");
    find(fastrpc.session_control, "remote_session_control");
    find(fastrpc.open, "remote_handle64_open");
    find(fastrpc.handle_control, "remote_handle64_control");
    find(fastrpc.invoke, "remote_handle64_invoke");
    find(fastrpc.close, "remote_handle64_close");
    find(fastrpc.allocate, "rpcmem_alloc");
    find(fastrpc.descriptor, "rpcmem_to_fd");
    find(fastrpc.free, "rpcmem_free");
    find(fastrpc.map, "fastrpc_mmap");
    find(fastrpc.unmap, "fastrpc_munmap");
    if (missing != nullptr) {
        return error("FastRPC is too old to have {}; update the system", missing);
    }
    const std::filesystem::path file = os::file_that_holds(reinterpret_cast<void*>(fastrpc.open));
    log(LogLevel::Debug, "FastRPC: {}",
        file.empty() ? "a private copy from " + os::utf8_of(vendor_folder) : os::utf8_of(file));
    return fastrpc;
}

class FastRpcTransport final : public Transport {
public:
    FastRpcTransport(const FastRpc& fastrpc, Destination destination)
        : Transport({.target = "hexagon",
                     .name = text("Hexagon v{}", destination.version),
                     .default_workers = max_threads,
                     .address_window = hexagon_address_window(destination.version),
                     .spare_bytes = 128,
                     .version = destination.version,
                     .shares_core = destination.shares_core}),
          fastrpc_(fastrpc), destination_(std::move(destination)) {
        add_to_search_path(os::utf8_of(destination_.library.parent_path()));
    }

    Result<> open() override {
        if (is_stuck[destination_.core]) {
            return error("the NPU has fallen silent, and this system cannot end its process; start "
                         "the program again");
        }
        const std::string_view name = domain_names[destination_.core];
        const std::string file = destination_.library.filename().string();
        std::string uri =
            text("file:///{}?hexloom_skel_handle_invoke&_modver=1.0&_dom={}", file, name);
        int domain = first_npu_domain + static_cast<int>(destination_.core);
        if (destination_.session > 0) {
            SessionRequest request{name.data(), static_cast<uint32_t>(name.size()), "hexloom", 7};
            if (const int code = ask(request)) {
                return error("cannot reserve a session: {}", meaning_of_code(code));
            }
            domain = static_cast<int>(request.domain);
            uri += text("&_session={}", request.session);
        }
        UnsignedRequest request{domain, 1};
        if (const int code = ask(request)) {
            return error("cannot get an unsigned process on the NPU: {}", meaning_of_code(code));
        }
        domain_ = domain;
        if (const int code = fastrpc_.open(uri.c_str(), &handle_)) {
            const std::string step = os::missing_signing_step(destination_.library);
            return error("cannot open {}: {}", os::utf8_of(destination_.library),
                         step.empty() ? meaning_of_code(code)
                                      : text("FastRPC gives code {:#x}, and {}",
                                             static_cast<uint32_t>(code), step));
        }
        opened_ = true;
        // Only a matter of speed, and not every system has these.
        if (destination_.poll &&
            !ask_latency({LatencyRequest::Poll, LatencyRequest::longest_poll})) {
            log(LogLevel::Warning, "HEXLOOM_OPPOLL applies only in part: this FastRPC cannot poll");
            destination_.poll = false;
        }
        if (!destination_.poll) {
            ask_latency({LatencyRequest::StayAwake, 100});
        }
        return Done{};
    }

    void close() override {
        if (opened_) {
            fastrpc_.close(handle_);
        }
        opened_ = false;
        domain_ = -1;
    }

    void kill() override {
        KillRequest request{domain_};
        if (request.domain >= 0 && ask(request) == RemoteUnsupported) {
            is_stuck[destination_.core] = true;
        }
    }

    Result<SharedBlock> allocate(size_t bytes) override {
        void* data = bytes <= INT_MAX
                         ? fastrpc_.allocate(system_heap, cached_memory, static_cast<int>(bytes))
                         : nullptr;
        if (data == nullptr) {
            return error("the system has no more to give");
        }
        return SharedBlock{new Block{static_cast<uint8_t*>(data), bytes, fastrpc_.descriptor(data)},
                           [free = fastrpc_.free](const Block* block) {
                               free(block->data);
                               delete block;
                           }};
    }

    Result<> attach(const Block& block) override {
        if (fastrpc_.map(domain_, block.descriptor, block.data, 0, block.bytes, map_when_asked) !=
            0) {
            return explain(Problem::CannotMap);
        }
        return Done{};
    }

    void detach(const Block& block) override {
        fastrpc_.unmap(domain_, block.descriptor, block.data, block.bytes);
    }

    Result<> invoke(Scalars scalars, RemoteArgument* arguments) override {
        if (const int code = fastrpc_.invoke(handle_, scalars.word, arguments)) {
            return Error{meaning_of_code(code)};
        }
        return Done{};
    }

private:
    bool ask_latency(LatencyRequest request) const {
        return fastrpc_.handle_control(handle_, LatencyRequest::number, &request, sizeof request) ==
               0;
    }

    template <class Request> int ask(Request& request) const {
        return fastrpc_.session_control(Request::number, &request, sizeof request);
    }

    const FastRpc& fastrpc_;
    Destination destination_;
    std::atomic<int> domain_ = -1;
    uint64_t handle_ = 0;
    bool opened_ = false;
};

} // namespace

Result<const FastRpc*> load_fastrpc(const std::string& vendor_folder) {
    // Never destroyed: a transport thread may still be in a call when the program ends.
    static const auto* const loaded = new Result<FastRpc>(load(os::path_from(vendor_folder)));
    if (!*loaded) {
        return loaded->error();
    }
    return &**loaded;
}

Result<uint32_t> ask_version(const FastRpc& fastrpc, uint32_t core) {
    CapabilityRequest request{first_npu_domain + core, CapabilityRequest::version};
    if (const int code = fastrpc.control(CapabilityRequest::number, &request, sizeof request)) {
        return error("the NPU does not tell its version, which HEXLOOM_ARCH can give: {}",
                     meaning_of_code(code));
    }
    return (request.answer >> 4 & 0xF) * 10 + (request.answer & 0xF);
}

Firmware ask_firmware(const FastRpc& fastrpc) {
    CapabilityRequest request{first_npu_domain, CapabilityRequest::version};
    const bool told = fastrpc.control(CapabilityRequest::number, &request, sizeof request) == 0;
    return {told ? request.answer : 0, os::file_that_holds(reinterpret_cast<void*>(fastrpc.open))};
}

std::unique_ptr<Transport> fastrpc_transport(const FastRpc& fastrpc, Destination destination) {
    return std::make_unique<FastRpcTransport>(fastrpc, std::move(destination));
}

} // namespace hexloom::npu
