#include "os/windows/views.h"

#include <map>
#include <mutex>

namespace hexloom::os::win32 {
namespace {

// Older headers lack these.
constexpr ULONG reserve_placeholder = 0x40000;
constexpr ULONG replace_placeholder = 0x4000;
constexpr ULONG preserve_placeholder = 0x2;
using Allocate = void*(HANDLE, void*, SIZE_T, ULONG, ULONG, void*, ULONG);
using MapView = void*(HANDLE, HANDLE, void*, ULONG64, SIZE_T, ULONG, ULONG, void*, ULONG);

void* allocate_pages(void* at, size_t bytes, ULONG kind, ULONG protection) {
    static auto* const allocate = system_function<Allocate>(L"kernelbase.dll", "VirtualAlloc2");
    return allocate != nullptr
               ? allocate(GetCurrentProcess(), at, bytes, kind, protection, nullptr, 0)
               : nullptr;
}

bool fill_placeholder(void* start, size_t bytes) {
    return allocate_pages(start, bytes, MEM_RESERVE | MEM_COMMIT | replace_placeholder,
                          PAGE_READWRITE) != nullptr;
}

/// A lock ends with its handle, so each view keeps one.
struct ViewLocks {
    std::mutex mutex;
    std::map<const void*, Handle> by_address;
};

ViewLocks& view_locks() {
    static auto* const locks = new ViewLocks;
    return *locks;
}

void keep_locked(const void* view, HANDLE file) {
    Handle again = own(
        ReOpenFile(file, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, 0));
    if (again && again.try_lock(false)) {
        const std::scoped_lock lock(view_locks().mutex);
        view_locks().by_address[view] = std::move(again);
    }
}

} // namespace

void* allocate_replaceable(size_t bytes) {
    if (void* start =
            allocate_pages(nullptr, bytes, MEM_RESERVE | reserve_placeholder, PAGE_NOACCESS)) {
        if (fill_placeholder(start, bytes)) {
            return start;
        }
        VirtualFree(start, 0, MEM_RELEASE);
    }
    return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

bool replace_by_view(std::span<uint8_t> pages, HANDLE file) {
    static auto* const map = system_function<MapView>(L"kernelbase.dll", "MapViewOfFile3");
    const Handle section = own(CreateFileMappingW(file, nullptr, PAGE_WRITECOPY, 0, 0, nullptr));
    if (map == nullptr || !section ||
        !VirtualFree(pages.data(), pages.size(), MEM_RELEASE | preserve_placeholder)) {
        return false;
    }
    if (map(section.get(), GetCurrentProcess(), pages.data(), 0, pages.size(), replace_placeholder,
            PAGE_WRITECOPY, nullptr, 0) == nullptr) {
        fill_placeholder(pages.data(), pages.size());
        return false;
    }
    keep_locked(pages.data(), file);
    return true;
}

void free_replaceable(void* start, size_t bytes) {
    auto* at = static_cast<uint8_t*>(start);
    MEMORY_BASIC_INFORMATION part{};
    for (const uint8_t* end = at + bytes; at < end && VirtualQuery(at, &part, sizeof part) != 0;) {
        // Its end is found first: once it is free, another thread may get its addresses.
        const MEMORY_BASIC_INFORMATION first = part;
        do {
            at += part.RegionSize;
        } while (at < end && VirtualQuery(at, &part, sizeof part) != 0 &&
                 part.AllocationBase == first.AllocationBase);
        if (first.Type == MEM_MAPPED) {
            const std::scoped_lock lock(view_locks().mutex);
            view_locks().by_address.erase(first.BaseAddress);
            UnmapViewOfFile(first.BaseAddress);
        } else {
            VirtualFree(first.BaseAddress, 0, MEM_RELEASE);
        }
    }
}

} // namespace hexloom::os::win32
