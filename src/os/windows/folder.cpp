#include "os/folder.h"

#include <random>

#include "os/path.h"
#include "os/windows/security.h"

namespace hexloom::os {
namespace {

/// It stays, so that taking the lock does not change the folder's time.
constexpr std::string_view lock_name = ".hexloom-lock";

win32::Handle open_folder(const std::string& path, DWORD access) {
    return win32::open_shared(win32::system_path(path).c_str(), access, OPEN_EXISTING,
                              FILE_FLAG_BACKUP_SEMANTICS);
}

bool is_absence(DWORD code) { return code == ERROR_FILE_NOT_FOUND || code == ERROR_PATH_NOT_FOUND; }

/// 0, or the code of an error.
DWORD make_folder(const std::string& path, uint32_t permissions) {
    const std::wstring name = win32::system_path(path);
    return CreateDirectoryW(name.c_str(), win32::security_for(permissions)) ? 0 : GetLastError();
}

} // namespace

Result<> make_folders(const std::string& path, uint32_t permissions) {
    for (size_t end = path.find_first_of(folder_separators, 1); end != std::string::npos;
         end = path.find_first_of(folder_separators, end + 1)) {
        make_folder(path.substr(0, end), permissions);
    }
    // The top of a drive is refused, though it is there.
    const DWORD code = make_folder(path, permissions);
    return code == 0 || open_folder(path, 0) ? Result<>(Done{}) : win32::failure(code);
}

Result<TemporaryFolder> make_temporary_folder() {
    const std::wstring parent =
        win32::string_from([](wchar_t* to, DWORD size) { return GetTempPathW(size, to); });
    const std::string name =
        text("{}hexloom-{:08x}", win32::narrow(parent), std::random_device()());
    if (const DWORD code = make_folder(name, 0700)) {
        return error("cannot make a folder under TMP: {}", win32::failure(code).message);
    }
    return TemporaryFolder(new std::filesystem::path(path_from(name)),
                           [](const std::filesystem::path* path) {
                               std::error_code ignored;
                               std::filesystem::remove_all(*path, ignored);
                               delete path;
                           });
}

Folder::Folder(const std::string& path) : descriptor_(-1), failure_(0), path_(path) {
    const std::wstring name = win32::system_path(path);
    win32::Handle folder = win32::open_shared(name.c_str(), FILE_READ_ATTRIBUTES, OPEN_EXISTING,
                                              FILE_FLAG_BACKUP_SEMANTICS);
    if (!folder) {
        failure_ = static_cast<int>(GetLastError());
    } else if (win32::status_by_handle(folder.get())) {
        failure_ = ERROR_DIRECTORY;
    } else {
        descriptor_ = win32::descriptor_of(std::move(folder));
    }
}

Folder::~Folder() {
    if (is_locked_) { // the system takes its time over the locks of a closed file
        win32::unlock(win32::handle_of(lock_file_));
    }
    for (const int descriptor : {descriptor_, lock_file_}) {
        if (descriptor != -1) {
            CloseHandle(win32::handle_of(descriptor));
        }
    }
}

Result<> Folder::opened() const {
    return failure_ == 0 ? Result<>(Done{}) : win32::failure(failure_);
}

bool Folder::is_missing() const { return is_absence(failure_); }

bool Folder::lock(std::chrono::milliseconds patience) {
    if (failure_ == 0 && lock_file_ == -1) {
        lock_file_ = win32::descriptor_of(
            win32::open_shared(win32::system_path(text("{}/{}", path_, lock_name)).c_str(),
                               GENERIC_READ, OPEN_ALWAYS, FILE_ATTRIBUTE_HIDDEN));
    }
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (lock_file_ != -1 && !is_locked_) {
        const DWORD refusal = win32::try_lock(win32::handle_of(lock_file_), true);
        is_locked_ = refusal == 0;
        if (refusal != ERROR_LOCK_VIOLATION) {
            break;
        }
        if (std::chrono::steady_clock::now() >= deadline) {
            return false;
        }
        Sleep(1);
    }
    return true;
}

std::vector<Folder::Item> Folder::files() const {
    std::vector<Item> items;
    WIN32_FIND_DATAW entry{};
    HANDLE first = failure_ == 0 ? FindFirstFileW(win32::system_path(path_ + "/*").c_str(), &entry)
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
        const win32::Handle file = win32::open_shared(
            win32::system_path(path_ + "/" + name).c_str(), FILE_READ_ATTRIBUTES);
        if (const std::optional<FileStatus> status = win32::status_by_handle(file.get())) {
            items.push_back({std::move(name), *status});
        }
    } while (FindNextFileW(list.get(), &entry));
    return items;
}

Result<> Folder::remove(const std::string& name) const {
    const std::wstring file = win32::system_path(path_ + "/" + name);
    if (failure_ == 0 && !DeleteFileW(file.c_str()) && !is_absence(GetLastError())) {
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
    return failure_ == 0 &&
           GetFileInformationByHandleEx(win32::handle_of(descriptor_), FileBasicInfo, &times,
                                        sizeof times) &&
           win32::nanoseconds_of(times.LastWriteTime) == time;
}

} // namespace hexloom::os
