#include "os/folder.h"

#include <random>

#include "os/path.h"
#include "os/windows/security.h"

namespace hexloom::os {
namespace {

/// It stays, so that taking the lock does not change the folder's time.
constexpr std::string_view lock_name = ".hexloom-lock";

Handle open_folder(const std::string& path, DWORD access) {
    return win32::open_shared(win32::system_path(path).c_str(), access, OPEN_EXISTING,
                              FILE_FLAG_BACKUP_SEMANTICS);
}

bool is_absence(DWORD code) { return code == ERROR_FILE_NOT_FOUND || code == ERROR_PATH_NOT_FOUND; }

} // namespace

Result<> make_folder(const std::string& path, uint32_t permissions) {
    const std::wstring name = win32::system_path(path);
    const Result<> made =
        win32::check(CreateDirectoryW(name.c_str(), win32::security_for(permissions)));
    // The top of a drive is refused, though it is there.
    return made || open_folder(path, 0) ? Done{} : made;
}

Result<std::filesystem::path> make_unique_folder() {
    const std::filesystem::path name =
        win32::string_from([](wchar_t* to, DWORD size) { return GetTempPathW(size, to); }) +
        win32::wide(text("hexloom-{:08x}", std::random_device()()));
    const std::wstring letters = win32::system_path(utf8_of(name));
    HEXLOOM_TRY(win32::check(CreateDirectoryW(letters.c_str(), win32::security_for(0700))));
    return name;
}

Folder::Folder(const std::string& path) : path_(path) {
    const std::wstring name = win32::system_path(path);
    Handle folder = win32::open_shared(name.c_str(), FILE_READ_ATTRIBUTES, OPEN_EXISTING,
                                       FILE_FLAG_BACKUP_SEMANTICS);
    const DWORD code = !folder                                 ? GetLastError()
                       : win32::status_by_handle(folder.get()) ? ERROR_DIRECTORY
                                                               : 0;
    is_missing_ = is_absence(code);
    opened_ = code == 0 ? Result<>(Done{}) : win32::failure(code);
    handle_ = code == 0 ? std::move(folder) : Handle();
}

const Handle& Folder::lockable() {
    if (handle_ && !lock_file_) {
        lock_file_ = win32::open_shared(win32::system_path(text("{}/{}", path_, lock_name)).c_str(),
                                        GENERIC_READ, OPEN_ALWAYS, FILE_ATTRIBUTE_HIDDEN);
    }
    return lock_file_;
}

std::vector<Folder::Item> Folder::files() const {
    std::vector<Item> items;
    WIN32_FIND_DATAW entry{};
    HANDLE first = handle_ ? FindFirstFileW(win32::system_path(path_ + "/*").c_str(), &entry)
                           : INVALID_HANDLE_VALUE;
    if (first == INVALID_HANDLE_VALUE) {
        return items;
    }
    const std::unique_ptr<void, decltype(&FindClose)> list(first, FindClose);
    do {
        std::string name = win32::narrow(entry.cFileName);
        const bool is_link = (entry.dwFileAttributes & FILE_ATTRIBUTE_REPARSE_POINT) != 0 &&
                             IsReparseTagNameSurrogate(entry.dwReserved0);
        if (is_link || name == lock_name) {
            continue;
        }
        // Whoever may list a folder may see this much of another user's files.
        const Handle file = win32::open_shared(win32::system_path(path_ + "/" + name).c_str(),
                                               FILE_READ_ATTRIBUTES);
        if (const std::optional<FileStatus> status = win32::status_by_handle(file.get())) {
            items.push_back({std::move(name), *status});
        }
    } while (FindNextFileW(list.get(), &entry));
    return items;
}

Result<> Folder::remove(const std::string& name) const {
    const std::wstring file = win32::system_path(path_ + "/" + name);
    if (handle_ && !DeleteFileW(file.c_str()) && !is_absence(GetLastError())) {
        const DWORD code = GetLastError();
        return File(path_ + "/" + name).is_held() ? error("a program is using it")
                                                  : win32::failure(code);
    }
    return Done{};
}

uint64_t Folder::free_bytes() const {
    ULARGE_INTEGER bytes{};
    return GetDiskFreeSpaceExW(win32::system_path(path_ + "/").c_str(), &bytes, nullptr, nullptr)
               ? bytes.QuadPart
               : UINT64_MAX / 2;
}

int64_t Folder::stamp() const {
    // The system's own times are never so far in the past.
    const auto past = std::chrono::system_clock::now() - std::chrono::seconds(1);
    FILE_BASIC_INFO times{
        .LastWriteTime = win32::time_of(std::chrono::nanoseconds(past.time_since_epoch()).count())};
    SetFileInformationByHandle(open_folder(path_, FILE_WRITE_ATTRIBUTES).get(), FileBasicInfo,
                               &times, sizeof times);
    return win32::nanoseconds_of(times.LastWriteTime);
}

bool Folder::is_stamped(int64_t time) const {
    FILE_BASIC_INFO times{};
    return handle_ &&
           GetFileInformationByHandleEx(handle_.get(), FileBasicInfo, &times, sizeof times) &&
           win32::nanoseconds_of(times.LastWriteTime) == time;
}

} // namespace hexloom::os
