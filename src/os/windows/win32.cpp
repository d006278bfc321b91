#include "os/windows/win32.h"

namespace hexloom::os::win32 {

std::wstring wide(std::string_view utf8) {
    std::wstring letters(utf8.size(), 0);
    const auto size = static_cast<int>(utf8.size());
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it gets the size
    letters.resize(MultiByteToWideChar(CP_UTF8, 0, utf8.data(), size, letters.data(), size));
    return letters;
}

std::string narrow(std::wstring_view utf16) {
    std::string bytes(3 * utf16.size(), 0);
    bytes.resize(WideCharToMultiByte(CP_UTF8, 0, utf16.data(), static_cast<int>(utf16.size()),
                                     bytes.data(), static_cast<int>(bytes.size()), nullptr,
                                     nullptr));
    return bytes;
}

std::wstring system_path(std::string_view utf8) {
    const std::wstring given = wide(utf8);
    std::wstring full = string_from([&](wchar_t* to, DWORD size) {
        return GetFullPathNameW(given.c_str(), size, to, nullptr);
    });
    constexpr size_t longest_folder = MAX_PATH - 13;
    if (full.size() <= longest_folder || full.starts_with(LR"(\\?\)") ||
        full.starts_with(LR"(\\.\)")) {
        return full;
    }
    return full.starts_with(LR"(\\)") ? LR"(\\?\UNC)" + full.substr(1) : LR"(\\?\)" + full;
}

Error failure(DWORD code) {
    wchar_t letters[512];
    const DWORD length = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS |
                                            FORMAT_MESSAGE_MAX_WIDTH_MASK,
                                        nullptr, code, 0, letters, std::size(letters), nullptr);
    std::string words = narrow({letters, length});
    words.erase(words.find_last_not_of(" .\r\n") + 1);
    if (const size_t insert = words.find("%1"); insert != std::string::npos) {
        words.replace(insert, 2, "it");
    }
    return words.empty() ? error("Windows error {:#x}", code) : Error{words};
}

Handle open_shared(const wchar_t* path, DWORD access, DWORD disposition, DWORD flags) {
    return own(CreateFileW(path, access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                           nullptr, disposition, flags, nullptr));
}

std::optional<FileStatus> status_by_handle(HANDLE file) {
    BY_HANDLE_FILE_INFORMATION identity{};
    FILE_BASIC_INFO times{};
    if (file == nullptr || GetFileType(file) != FILE_TYPE_DISK ||
        !GetFileInformationByHandle(file, &identity) ||
        !GetFileInformationByHandleEx(file, FileBasicInfo, &times, sizeof times) ||
        (identity.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0) {
        return std::nullopt;
    }
    const bool keeps_changes = times.ChangeTime.QuadPart != 0; // FAT does not
    return FileStatus{.device = identity.dwVolumeSerialNumber,
                      .inode = uint64_t{identity.nFileIndexHigh} << 32 | identity.nFileIndexLow,
                      .bytes = uint64_t{identity.nFileSizeHigh} << 32 | identity.nFileSizeLow,
                      .modified = nanoseconds_of(times.LastWriteTime),
                      .changed =
                          nanoseconds_of(keeps_changes ? times.ChangeTime : times.LastWriteTime)};
}

void* system_symbol(const wchar_t* library, const char* name) {
    const HMODULE module = LoadLibraryExW(library, nullptr, LOAD_LIBRARY_SEARCH_SYSTEM32);
    return module != nullptr ? reinterpret_cast<void*>(GetProcAddress(module, name)) : nullptr;
}

} // namespace hexloom::os::win32
