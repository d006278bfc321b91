#pragma once

// What the files of this folder share.

#include <windows.h>

#include <atomic>
#include <memory>

#include "os/file.h"

namespace hexloom::os::win32 {

/// Between UTF-8 and UTF-16. What is not valid becomes U+FFFD.
std::wstring wide(std::string_view utf8);
std::string narrow(std::wstring_view utf16);

/// An absolute path for the system's calls, which may be longer than 260 letters.
std::wstring system_path(std::string_view utf8);

/// In words.
Error failure(DWORD code = GetLastError());
inline Result<> check(bool succeeded) { return succeeded ? Result<>(Done{}) : failure(); }

/// For the calls that fill a buffer and give its length, or else a size that is too large for it.
template <class Call> std::wstring string_from(const Call& call) {
    std::wstring letters(MAX_PATH, 0);
    for (;;) {
        const size_t length = call(letters.data(), static_cast<DWORD>(letters.size()));
        const bool fits = length < letters.size();
        letters.resize(fits ? length : 2 * length);
        if (fits) {
            return letters;
        }
    }
}

/// Null for either of the system's marks of failure.
inline Handle own(HANDLE handle) {
    return Handle(handle == INVALID_HANDLE_VALUE ? nullptr : handle);
}

/// Opens a file as POSIX does: others may read, write and delete it meanwhile.
Handle open_shared(const wchar_t* path, DWORD access, DWORD disposition = OPEN_EXISTING,
                   DWORD flags = 0);

/// Nothing unless it is a regular file. It allocates nothing, and leaves out owner and permissions.
std::optional<FileStatus> status_by_handle(HANDLE file);

/// The system counts 100 ns from 1601, and Hexloom nanoseconds from 1970.
inline constexpr int64_t ticks_to_1970 = 116444736000000000;
inline int64_t nanoseconds_of(LARGE_INTEGER time) {
    return static_cast<int64_t>(static_cast<uint64_t>(time.QuadPart - ticks_to_1970) * 100);
}
inline LARGE_INTEGER time_of(int64_t nanoseconds) {
    return {.QuadPart = nanoseconds / 100 + ticks_to_1970};
}

/// The argument that says where in a file a call works.
inline OVERLAPPED at_offset(uint64_t offset) {
    OVERLAPPED place{};
    place.Offset = static_cast<DWORD>(offset);
    place.OffsetHigh = static_cast<DWORD>(offset >> 32);
    return place;
}

/// A function of a library of the system. Null if this version of Windows lacks it.
void* system_symbol(const wchar_t* library, const char* name);
template <class Function> Function* system_function(const wchar_t* library, const char* name) {
    return reinterpret_cast<Function*>(system_symbol(library, name));
}

/// In the kernel and outside it, in units of 100 ns.
inline uint64_t processor_time_of(HANDLE process) {
    FILETIME ignored{};
    FILETIME used[2] = {};
    GetProcessTimes(process, &ignored, &ignored, &used[0], &used[1]);
    uint64_t sum = 0;
    for (const FILETIME& time : used) {
        sum += uint64_t{time.dwHighDateTime} << 32 | time.dwLowDateTime;
    }
    return sum;
}

/// Of the children that have been waited for. The system keeps no such sum.
inline std::atomic<uint64_t> processor_time_of_children;

} // namespace hexloom::os::win32
