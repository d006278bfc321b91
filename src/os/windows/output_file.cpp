#include "os/output_file.h"

#include "os/path.h"
#include "os/windows/win32.h"

namespace hexloom::os {
namespace {

constexpr DWORD reader_timeout_ms = 2000;

Result<> write_whole(HANDLE file, uint64_t offset, std::string_view bytes, DWORD timeout_ms) {
    constexpr size_t piece = 64 << 10; // so that a slow reader is not taken for one that is stuck
    for (DWORD written = 0; !bytes.empty(); bytes.remove_prefix(written), offset += written) {
        OVERLAPPED place = win32::at_offset(offset);
        const bool is_started =
            WriteFile(file, bytes.data(), std::min(bytes.size(), piece), nullptr, &place) ||
            GetLastError() == ERROR_IO_PENDING;
        if (is_started && GetOverlappedResultEx(file, &place, &written, timeout_ms, FALSE)) {
            continue;
        }
        const DWORD code = GetLastError();
        if (code == WAIT_TIMEOUT) {
            CancelIoEx(file, &place);
            GetOverlappedResult(file, &place, &written, TRUE);
            return error("its reader has taken nothing for {} s", reader_timeout_ms / 1000);
        }
        const bool is_alone =
            code == ERROR_NO_DATA || code == ERROR_BROKEN_PIPE || code == ERROR_PIPE_NOT_CONNECTED;
        return is_alone ? error("its reader has gone") : win32::failure(code);
    }
    return Done{};
}

bool cut_to(HANDLE file, uint64_t bytes) {
    FILE_END_OF_FILE_INFO end{{.QuadPart = static_cast<int64_t>(bytes)}};
    return SetFileInformationByHandle(file, FileEndOfFileInfo, &end, sizeof end);
}

} // namespace

Result<std::unique_ptr<OutputFile>> OutputFile::create(const std::string& path) {
    std::filesystem::path beside = path_from(path);
    beside.replace_extension(
        path_from(text(".{}{}", GetCurrentProcessId(), utf8_of(beside.extension()))));
    for (const std::string& name : {path, utf8_of(beside)}) {
        const std::wstring letters = win32::system_path(name);
        win32::Handle handle = win32::own(CreateFileW(letters.c_str(), GENERIC_WRITE,
                                                      FILE_SHARE_READ | FILE_SHARE_DELETE, nullptr,
                                                      OPEN_ALWAYS, FILE_FLAG_OVERLAPPED, nullptr));
        if (!handle && GetLastError() == ERROR_SHARING_VIOLATION) {
            continue;
        }
        const bool regular = handle && GetFileType(handle.get()) == FILE_TYPE_DISK;
        if (!handle || (regular && !cut_to(handle.get(), 0))) {
            return win32::failure();
        }
        auto file = std::make_unique<OutputFile>(name, win32::descriptor_of(std::move(handle)));
        file->regular_ = regular;
        return file;
    }
    return error("another process is writing it");
}

OutputFile::~OutputFile() { CloseHandle(win32::handle_of(descriptor_)); }

Result<> OutputFile::append(std::string_view text, std::string_view ending) {
    HANDLE file = win32::handle_of(descriptor_);
    if (!regular_) {
        return write_whole(file, 0, text, reader_timeout_ms);
    }
    Result<> written = write_whole(file, bytes_, std::string(text).append(ending), INFINITE);
    if (written) {
        bytes_ += text.size();
    } else if (cut_to(file, bytes_) && bytes_ > 0) {
        static_cast<void>(write_whole(file, bytes_, ending, INFINITE));
    }
    return written;
}

} // namespace hexloom::os
