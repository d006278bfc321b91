#include "os/mapped_file.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "os/pages.h"
#include "os/windows/security.h"

#include <psapi.h>

namespace hexloom::os {
namespace {

using PathBuffer = std::span<char, max_path_bytes>;

/// Opens the file of a view, and gives its path with forward slashes. Null for any other memory.
Handle file_of_view(void* view, PathBuffer path) {
    // The system names it by its device, as in \Device\HarddiskVolume3\models\a.gguf.
    wchar_t letters[max_path_bytes] = LR"(\\?\GLOBALROOT)";
    const size_t prefix = wcslen(letters);
    if (K32GetMappedFileNameW(GetCurrentProcess(), view, letters + prefix,
                              max_path_bytes - prefix) == 0) {
        return {};
    }
    // Wine names it by its drive, as in \??\C:\models\a.gguf, and has no GLOBALROOT.
    const bool by_drive = std::wstring_view(letters + prefix).starts_with(LR"(\??\)");
    Handle file =
        win32::open_shared(letters + (by_drive ? prefix : 0), FILE_READ_ATTRIBUTES | READ_CONTROL);
    const DWORD length =
        file ? GetFinalPathNameByHandleW(file.get(), letters, max_path_bytes, 0) : 0;
    std::wstring_view name(letters, length < max_path_bytes ? length : 0);
    if (name.starts_with(LR"(\\?\UNC\)")) {
        letters[6] = L'\\';
        name.remove_prefix(6);
    } else if (name.starts_with(LR"(\\?\)")) {
        name.remove_prefix(4);
    }
    const int bytes = WideCharToMultiByte(CP_UTF8, 0, name.data(), static_cast<int>(name.size()),
                                          path.data(), max_path_bytes - 1, nullptr, nullptr);
    path[bytes] = 0;
    std::ranges::replace(path.first(bytes), '\\', '/');
    return bytes > 0 ? std::move(file) : Handle();
}

} // namespace

std::optional<MappedFile> MappedFile::behind(std::span<const uint8_t> bytes, bool /*ask_kernel*/) {
    MEMORY_BASIC_INFORMATION view{};
    if (VirtualQuery(bytes.data(), &view, sizeof view) == 0 || view.Type != MEM_MAPPED ||
        view.AllocationProtect != PAGE_READONLY) {
        return std::nullopt;
    }
    MappedFile file;
    file.address_ = reinterpret_cast<uintptr_t>(bytes.data());
    file.mapping_start_ = reinterpret_cast<uintptr_t>(view.AllocationBase);
    file.mapping_end_ = reinterpret_cast<uintptr_t>(view.BaseAddress) + view.RegionSize;
    const Handle handle = file_of_view(view.AllocationBase, file.path);
    std::optional<FileStatus> status = win32::status_by_handle(handle.get());
    if (!status || bytes.size() > file.mapping_end_ - file.address_) {
        return std::nullopt;
    }
    // The system does not tell where in its file a view begins. One of all pages begins at 0.
    if (file.mapping_end_ - file.mapping_start_ == align_up(status->bytes, page_bytes())) {
        win32::read_security(handle.get(), *status);
        file.offset = file.address_ - file.mapping_start_;
        file.status = status;
    }
    return file;
}

void MappedFile::release(size_t first, size_t end) const {
    const uintptr_t from =
        std::max(mapping_start_, (address_ + first) / huge_page_bytes * huge_page_bytes);
    const uintptr_t to = std::min(mapping_end_, align_up(address_ + end, huge_page_bytes));
    // For pages that are not locked, this call takes them out of the working set.
    VirtualUnlock(reinterpret_cast<void*>(from), to - from);
}

std::vector<std::string> mapped_files() {
    std::vector<std::string> paths;
    MEMORY_BASIC_INFORMATION part{};
    for (const uint8_t* at = nullptr; VirtualQuery(at, &part, sizeof part) != 0;
         at = static_cast<const uint8_t*>(part.BaseAddress) + part.RegionSize) {
        if (char path[max_path_bytes]; part.State != MEM_FREE && part.Type == MEM_MAPPED &&
                                       part.BaseAddress == part.AllocationBase &&
                                       file_of_view(part.BaseAddress, path)) {
            paths.emplace_back(path);
        }
    }
    return paths;
}

} // namespace hexloom::os
