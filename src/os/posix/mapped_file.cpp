#include "os/mapped_file.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "base/arithmetic.h"
#include "os/pages.h"

namespace hexloom::os {
namespace {

struct Mapping {
    uint64_t start = 0;
    uint64_t end = 0;
    uint64_t offset = 0;
    uint64_t inode = 0;
    bool is_shared_read_only = false;
};

using PathBuffer = std::span<char, max_path_bytes>;

/// The ioctl PROCMAP_QUERY of Linux 6.11. Its cost does not grow with the number of mappings, which
/// the weight cache makes large. Older headers lack it, so its argument is spelt out here.
std::optional<Mapping> query_mapping(int maps, uint64_t address, PathBuffer path) {
    struct Query {
        uint64_t size, query_flags, address, start, end, flags, page_size, offset, inode;
        uint32_t major, minor, name_size, build_id_size;
        uint64_t name_address, build_id_address;
    };
    constexpr uint64_t writable = 2;
    constexpr uint64_t shared = 8;
    Query query{.size = sizeof query,
                .address = address,
                .name_size = max_path_bytes,
                .name_address = reinterpret_cast<uintptr_t>(path.data())};
    if (ioctl(maps, _IOWR('f', 17, Query), &query) != 0) {
        return std::nullopt;
    }
    return Mapping{query.start, query.end, query.offset, query.inode,
                   (query.flags & (writable | shared)) == shared};
}

/// A line is "start-end rwxs offset major:minor inode path". Nothing if it is of other addresses.
std::optional<Mapping> parse_mapping(char* line, uint64_t address, PathBuffer path) {
    Mapping mapping;
    mapping.start = std::strtoull(line, &line, 16);
    mapping.end = *line == '-' ? std::strtoull(line + 1, &line, 16) : 0;
    if (address < mapping.start || address >= mapping.end) {
        return std::nullopt;
    }
    constexpr std::string_view access = " r--s ";
    mapping.is_shared_read_only = std::string_view(line).starts_with(access);
    if (mapping.is_shared_read_only) {
        mapping.offset = std::strtoull(line + access.size(), &line, 16);
        line += std::strspn(line, " ");
        mapping.inode = std::strtoull(line + std::strcspn(line, " "), &line, 10);
        std::string_view(line + std::strspn(line, " ")).copy(path.data(), path.size() - 1);
    }
    return mapping;
}

std::optional<Mapping> read_mapping(int maps, uint64_t address, PathBuffer path) {
    char line[max_path_bytes + 128]; // what is longer is cut, and its path then leads nowhere
    size_t length = 0;
    char chunk[1024];
    for (ssize_t count = 0; (count = read(maps, chunk, sizeof chunk)) > 0;) {
        for (const char c : std::span(chunk, count)) {
            line[length] = c == '\n' ? '\0' : c;
            length = c == '\n' ? 0 : std::min(length + 1, sizeof line - 1);
            if (const auto found = c == '\n' ? parse_mapping(line, address, path) : std::nullopt) {
                return found;
            }
        }
    }
    return std::nullopt;
}

} // namespace

std::optional<MappedFile> MappedFile::behind(std::span<const uint8_t> bytes, bool ask_kernel) {
    const auto address = reinterpret_cast<uintptr_t>(bytes.data());
    const Handle maps(open("/proc/self/maps", O_RDONLY | O_CLOEXEC));
    MappedFile file;
    std::optional<Mapping> mapping =
        ask_kernel ? query_mapping(maps.get(), address, file.path) : std::nullopt;
    mapping = mapping ? mapping : read_mapping(maps.get(), address, file.path);
    if (!mapping || !mapping->is_shared_read_only || bytes.size() > mapping->end - address ||
        file.path[0] != '/') {
        return std::nullopt;
    }
    const std::optional<FileStatus> status = status_of(file.path);
    if (!status) { // a device's pages may not come back
        return std::nullopt;
    }
    file.offset = mapping->offset + (address - mapping->start);
    file.status = status->inode == mapping->inode ? status : std::nullopt;
    file.address_ = address;
    file.mapping_start_ = mapping->start;
    file.mapping_end_ = mapping->end;
    return file;
}

void MappedFile::release(size_t first, size_t end) const {
    // One fault may have mapped all of a huge page's range, with bytes that were released before.
    const uintptr_t from =
        std::max(mapping_start_, (address_ + first) / huge_page_bytes * huge_page_bytes);
    const uintptr_t to = std::min(mapping_end_, align_up(address_ + end, huge_page_bytes));
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gave the address
    madvise(reinterpret_cast<void*>(from), to - from, MADV_DONTNEED); // locked pages stay
}

std::vector<std::string> mapped_files() {
    std::vector<std::string> paths;
    std::ifstream in("/proc/self/maps");
    for (std::string line; std::getline(in, line);) {
        if (const size_t start = line.find('/'); start != std::string::npos) {
            paths.push_back(line.substr(start));
        }
    }
    return paths;
}

} // namespace hexloom::os
