// A stand-in for the driver's libcdsprpc.dll. Its NPU is a v73 that refuses every library, as a
// real one refuses those that are not signed. It leaves what it was asked for in STAND_IN_OPENED.

#include <cstdlib>
#include <string>

#include "targets/hexagon/host/cdsprpc.h"

namespace hexloom::npu {

extern "C" {

int remote_handle_control(uint32_t number, void* request, uint32_t /*bytes*/) {
    if (number != CapabilityRequest::number) {
        return RemoteUnsupported;
    }
    static_cast<CapabilityRequest*>(request)->answer = 0x73;
    return 0;
}

int remote_handle64_open(const char* uri, uint64_t* /*handle*/) {
    const std::string name = uri;
    const wchar_t* folders = _wgetenv(L"ADSP_LIBRARY_PATH");
    const std::wstring asked = std::wstring(folders != nullptr ? folders : L"") + L" " +
                               std::wstring(name.begin(), name.end());
    _wputenv_s(L"STAND_IN_OPENED", asked.c_str());
    return static_cast<int>(device_code_base + RemoteUnableToLoad);
}

int remote_session_control(uint32_t, void*, uint32_t) { return 0; }
int remote_handle64_control(uint64_t, uint32_t, void*, uint32_t) { return RemoteBadHandle; }
int remote_handle64_invoke(uint64_t, uint32_t, RemoteArgument*) { return RemoteBadHandle; }
int remote_handle64_close(uint64_t) { return RemoteBadHandle; }
void* rpcmem_alloc(int, uint32_t, int bytes) { return std::calloc(bytes, 1); }
int rpcmem_to_fd(void*) { return 1; }
void rpcmem_free(void* data) { std::free(data); }
int fastrpc_mmap(int, int, void*, int, size_t, int) { return RemoteNoSuchProcess; }
int fastrpc_munmap(int, int, void*, size_t) { return RemoteNoSuchProcess; }
}

} // namespace hexloom::npu
