#include "os/file.h"

#include <algorithm>
#include <chrono>
#include <random>

#include "os/windows/security.h"
#include "os/windows/views.h"

namespace hexloom::os {
namespace {

constexpr std::string_view partial_mark = ".partial-";
constexpr size_t partial_digits = 6;
constexpr size_t most_bytes_a_call = size_t{1} << 30;

std::optional<FileStatus> whole_status(HANDLE file) {
    std::optional<FileStatus> status = win32::status_by_handle(file);
    if (status) {
        win32::read_security(file, *status);
    }
    return status;
}

bool write_all(HANDLE file, std::span<const uint8_t> bytes) {
    for (DWORD written = 0; !bytes.empty(); bytes = bytes.subspan(written)) {
        if (!WriteFile(file, bytes.data(), std::min(bytes.size(), most_bytes_a_call), &written,
                       nullptr)) {
            return false;
        }
    }
    return true;
}

win32::Handle with_access(int descriptor, DWORD access) {
    return win32::own(ReOpenFile(win32::handle_of(descriptor), access,
                                 FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, 0));
}

} // namespace

std::optional<FileStatus> status_of(const char* path) {
    return whole_status(
        win32::open_shared(win32::system_path(path).c_str(), FILE_READ_ATTRIBUTES | READ_CONTROL)
            .get());
}

File::File(const std::string& path)
    : descriptor_(win32::descriptor_of(
          win32::open_shared(win32::system_path(path).c_str(), GENERIC_READ))) {
    if (descriptor_ != -1) {
        status_ = whole_status(win32::handle_of(descriptor_));
    }
}

File::~File() {
    if (descriptor_ != -1) {
        CloseHandle(win32::handle_of(descriptor_));
    }
}

bool File::is_own() const { return status_->owner == 0; }

bool File::read(uint64_t offset, std::span<uint8_t> to) const {
    for (DWORD count = 0; !to.empty(); to = to.subspan(count), offset += count) {
        OVERLAPPED place = win32::at_offset(offset);
        if (!ReadFile(win32::handle_of(descriptor_), to.data(),
                      std::min(to.size(), most_bytes_a_call), &count, &place) ||
            count == 0) {
            return false;
        }
    }
    return true;
}

bool File::map_over(std::span<uint8_t> pages) const {
    // Without placeholders, the process gets a copy of its own.
    return pages.size() <= status_->bytes &&
           (win32::replace_by_view(pages, win32::handle_of(descriptor_)) || read(0, pages));
}

bool File::is_held() const {
    const DWORD refusal = is_open() ? win32::try_lock(win32::handle_of(descriptor_), true) : 1;
    if (refusal == 0) {
        win32::unlock(win32::handle_of(descriptor_));
    }
    return refusal == ERROR_LOCK_VIOLATION;
}

// Windows does not promise it for any file system.
bool File::times_follow_mappings() const { return false; }

bool File::flush() const { return FlushFileBuffers(with_access(descriptor_, GENERIC_WRITE).get()); }

void File::touch() const {
    const LARGE_INTEGER now = win32::time_of(
        std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count());
    FILE_BASIC_INFO times{.LastAccessTime = now, .ChangeTime = now}; // zeros change nothing
    SetFileInformationByHandle(with_access(descriptor_, FILE_WRITE_ATTRIBUTES).get(), FileBasicInfo,
                               &times, sizeof times);
}

void File::set_permissions(uint32_t permissions) const {
    if (const win32::Handle file = with_access(descriptor_, READ_CONTROL | WRITE_DAC)) {
        win32::write_security(file.get(), permissions);
    }
}

Result<> write_atomically(const std::string& path, const NewFile& file) {
    const std::wstring lasting = win32::system_path(path);
    const std::wstring temporary = win32::system_path(text(
        "{}{}{:06x}", path, partial_mark, std::random_device()() >> (32 - 4 * partial_digits)));
    win32::Handle out = win32::own(CreateFileW(temporary.c_str(), GENERIC_WRITE, FILE_SHARE_READ,
                                               win32::security_for(file.permissions), CREATE_NEW,
                                               FILE_ATTRIBUTE_NORMAL, nullptr));
    if (!out) {
        return win32::failure();
    }
    FILE_BASIC_INFO times{.LastWriteTime = win32::time_of(file.modified_seconds * 1000000000)};
    const auto write_part = [&](std::span<const uint8_t> part) {
        return write_all(out.get(), part);
    };
    const bool written =
        std::ranges::all_of(file.parts, write_part) &&
        SetFileInformationByHandle(out.get(), FileBasicInfo, &times, sizeof times) &&
        FlushFileBuffers(out.get());
    DWORD code = GetLastError();
    out.reset();
    if (written && MoveFileExW(temporary.c_str(), lasting.c_str(), MOVEFILE_REPLACE_EXISTING)) {
        return Done{};
    }
    code = written ? GetLastError() : code;
    DeleteFileW(temporary.c_str());
    return win32::failure(code);
}

std::optional<std::string_view> name_when_written(std::string_view name) {
    const size_t end = name.size() - std::min(name.size(), partial_mark.size() + partial_digits);
    return end > 0 && name.substr(end).starts_with(partial_mark)
               ? std::optional(name.substr(0, end))
               : std::nullopt;
}

} // namespace hexloom::os
