#include "os/file.h"

#include <algorithm>
#include <chrono>
#include <random>

#include "base/scope_exit.h"
#include "os/output_file.h"
#include "os/windows/security.h"
#include "os/windows/views.h"

namespace hexloom::os {
namespace {

constexpr size_t most_bytes_a_call = size_t{1} << 30;
/// No file has this byte. A lock on one that it has would keep readers out too.
constexpr uint64_t locked_byte = uint64_t{1} << 62;

std::optional<FileStatus> whole_status(HANDLE file) {
    std::optional<FileStatus> status = win32::status_by_handle(file);
    if (status) {
        win32::read_security(file, *status);
    }
    return status;
}

Handle with_access(const Handle& file, DWORD access) {
    return win32::own(
        ReOpenFile(file.get(), access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, 0));
}

} // namespace

Handle::~Handle() {
    if (*this) {
        CloseHandle(native_);
    }
}

Result<> Handle::write(std::span<const uint8_t> bytes, std::optional<uint64_t> offset) const {
    // A pipe gets small pieces, so that a slow reader is not taken for one that is stuck.
    const size_t piece = offset ? most_bytes_a_call : 64 << 10;
    for (DWORD written = 0; !bytes.empty(); bytes = bytes.subspan(written)) {
        OVERLAPPED place = win32::at_offset(offset ? * offset += written : 0);
        const bool is_started =
            WriteFile(native_, bytes.data(), std::min(bytes.size(), piece), nullptr, &place) ||
            GetLastError() == ERROR_IO_PENDING;
        if (is_started && GetOverlappedResultEx(native_, &place, &written,
                                                offset ? INFINITE : reader_timeout_ms, FALSE)) {
            continue;
        }
        const DWORD code = GetLastError();
        if (code == WAIT_TIMEOUT) {
            CancelIoEx(native_, &place);
            GetOverlappedResult(native_, &place, &written, TRUE);
            return error("its reader has taken nothing for {} s", reader_timeout_ms / 1000);
        }
        const bool is_alone =
            code == ERROR_NO_DATA || code == ERROR_BROKEN_PIPE || code == ERROR_PIPE_NOT_CONNECTED;
        return is_alone ? error("its reader has gone") : win32::failure(code);
    }
    return Done{};
}

Result<> Handle::cut_to(uint64_t bytes) const {
    FILE_END_OF_FILE_INFO end{{.QuadPart = static_cast<int64_t>(bytes)}};
    return win32::check(SetFileInformationByHandle(native_, FileEndOfFileInfo, &end, sizeof end));
}

bool Handle::try_lock(bool exclusive) const {
    OVERLAPPED place = win32::at_offset(locked_byte);
    const DWORD flags = LOCKFILE_FAIL_IMMEDIATELY | (exclusive ? LOCKFILE_EXCLUSIVE_LOCK : 0);
    return LockFileEx(native_, flags, 0, 1, 0, &place) || GetLastError() != ERROR_LOCK_VIOLATION;
}

void Handle::unlock() const {
    OVERLAPPED place = win32::at_offset(locked_byte);
    UnlockFileEx(native_, 0, 1, 0, &place);
}

std::optional<FileStatus> status_of(const char* path) {
    return whole_status(
        win32::open_shared(win32::system_path(path).c_str(), FILE_READ_ATTRIBUTES | READ_CONTROL)
            .get());
}

File::File(const std::string& path)
    : handle_(win32::open_shared(win32::system_path(path).c_str(), GENERIC_READ)),
      status_(whole_status(handle_.get())) {}

bool File::is_own() const { return status_->owner == 0; }

bool File::read(uint64_t offset, std::span<uint8_t> to) const {
    for (DWORD count = 0; !to.empty(); to = to.subspan(count), offset += count) {
        OVERLAPPED place = win32::at_offset(offset);
        if (!ReadFile(handle_.get(), to.data(), std::min(to.size(), most_bytes_a_call), &count,
                      &place) ||
            count == 0) {
            return false;
        }
    }
    return true;
}

bool File::map_over(std::span<uint8_t> pages) const {
    // Without placeholders, the process gets a copy of its own.
    return pages.size() <= status_->bytes &&
           (win32::replace_by_view(pages, handle_.get()) || read(0, pages));
}

// Windows does not promise it for any file system.
bool File::times_follow_mappings() const { return false; }

bool File::flush() const { return FlushFileBuffers(with_access(handle_, GENERIC_WRITE).get()); }

void File::touch() const {
    const LARGE_INTEGER now = win32::time_of(
        std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count());
    FILE_BASIC_INFO times{.LastAccessTime = now, .ChangeTime = now}; // zeros change nothing
    SetFileInformationByHandle(with_access(handle_, FILE_WRITE_ATTRIBUTES).get(), FileBasicInfo,
                               &times, sizeof times);
}

void File::set_permissions(uint32_t permissions) const {
    if (const Handle file = with_access(handle_, READ_CONTROL | WRITE_DAC)) {
        win32::write_security(file.get(), permissions);
    }
}

Result<> write_atomically(const std::string& path, const NewFile& file) {
    const std::wstring lasting = win32::system_path(path);
    const std::wstring temporary =
        win32::system_path(text("{}{}{:06x}", path, partial_mark, std::random_device()() >> 8));
    Handle out = win32::own(CreateFileW(
        temporary.c_str(), GENERIC_WRITE, FILE_SHARE_READ | FILE_SHARE_DELETE,
        win32::security_for(file.permissions), CREATE_NEW, FILE_ATTRIBUTE_NORMAL, nullptr));
    if (!out) {
        return win32::failure();
    }
    const ScopeExit unless_renamed([&] { DeleteFileW(temporary.c_str()); });
    uint64_t bytes = 0;
    for (const std::span<const uint8_t> part : file.parts) {
        HEXLOOM_TRY(out.write(part, std::exchange(bytes, bytes + part.size())));
    }
    FILE_BASIC_INFO times{.LastWriteTime = win32::time_of(file.modified_seconds * 1000000000)};
    HEXLOOM_TRY(
        win32::check(SetFileInformationByHandle(out.get(), FileBasicInfo, &times, sizeof times) &&
                     FlushFileBuffers(out.get())));
    out = {};
    return win32::check(MoveFileExW(temporary.c_str(), lasting.c_str(), MOVEFILE_REPLACE_EXISTING));
}

Result<bool> OutputFile::open_alone() {
    const std::wstring name = win32::system_path(path_);
    handle_ =
        win32::own(CreateFileW(name.c_str(), GENERIC_WRITE, FILE_SHARE_READ | FILE_SHARE_DELETE,
                               nullptr, OPEN_ALWAYS, FILE_FLAG_OVERLAPPED, nullptr));
    if (!handle_) {
        return GetLastError() == ERROR_SHARING_VIOLATION ? Result(false) : win32::failure();
    }
    regular_ = GetFileType(handle_.get()) == FILE_TYPE_DISK;
    return true;
}

} // namespace hexloom::os
