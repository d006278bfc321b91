#pragma once

// Regular files, for the weight cache.

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "diagnostics/result.h"

namespace hexloom::os {

inline constexpr size_t max_path_bytes = 4096;

struct FileStatus {
    uint64_t device = 0;
    uint64_t inode = 0;
    uint64_t bytes = 0;
    int64_t modified = 0; ///< in nanoseconds since 1970; a program may set it
    int64_t changed = 0;  ///< the same, but only the system sets it
    uint32_t permissions = 0;
    uint32_t owner = 0;
};

/// Nothing unless it is a regular file.
std::optional<FileStatus> status_of(const char* path);
/// The same by an open folder and a name in it. A symbolic link is not followed. Not on Windows.
std::optional<FileStatus> status_in(int folder, const char* name);

/// A regular file, open for reading.
class File {
public:
    /// Check `is_open`. It never blocks, not even on a pipe.
    explicit File(const std::string& path);
    File(const File&) = delete;
    File& operator=(const File&) = delete;
    ~File();

    [[nodiscard]] bool is_open() const { return status_.has_value(); }
    [[nodiscard]] const FileStatus& status() const { return *status_; }
    /// Whether it belongs to this process's user.
    [[nodiscard]] bool is_own() const;
    /// False unless all of `to` was filled.
    [[nodiscard]] bool read(uint64_t offset, std::span<uint8_t> to) const;
    /// Replaces whole pages of a Pages by the start of the file. They are shared with other
    /// processes until they are written, and writes never reach the file. After a failure their
    /// contents are undefined.
    [[nodiscard]] bool map_over(std::span<uint8_t> pages) const;
    /// Whether a process has pages of it from `map_over`, as far as the file system tells.
    [[nodiscard]] bool is_held() const;

    /// Whether its file system is known to give it new times when it is written through a mapping.
    /// Even there, that holds only for pages that have not been written since the last `flush`.
    [[nodiscard]] bool times_follow_mappings() const;
    [[nodiscard]] bool flush() const;

    // Only for its owner. Both renew its time of change.
    void touch() const;
    void set_permissions(uint32_t permissions) const;

private:
    int descriptor_;
    std::optional<FileStatus> status_;
};

struct NewFile {
    std::span<const uint8_t> parts[3];
    uint32_t permissions;
    int64_t modified_seconds;
};

/// The file gets its name only when all of it is on the disk. A failure leaves nothing behind, but
/// a process that is killed does.
Result<> write_atomically(const std::string& path, const NewFile& file);

/// For a file that `write_atomically` has not finished, the name that it was to get.
std::optional<std::string_view> name_when_written(std::string_view name);

} // namespace hexloom::os
