#pragma once

// Open files.

#include <optional>
#include <span>
#include <utility>

#include "diagnostics/result.h"

namespace hexloom::os {

inline constexpr size_t max_path_bytes = 4096;

inline std::span<const uint8_t> bytes_of(std::string_view letters) {
    return {reinterpret_cast<const uint8_t*>(letters.data()), letters.size()};
}

/// A descriptor, or on Windows a handle of any kind. Its owner closes it.
class Handle {
public:
#ifdef _WIN32
    using Native = void*;
    static constexpr Native none = nullptr;
#else
    using Native = int;
    static constexpr Native none = -1;
#endif

    Handle() = default;
    explicit Handle(Native native) : native_(native) {}
    Handle(Handle&& other) noexcept : native_(std::exchange(other.native_, none)) {}
    Handle& operator=(Handle other) noexcept {
        std::swap(native_, other.native_);
        return *this;
    }
    ~Handle();

    explicit operator bool() const { return native_ != none; }
    [[nodiscard]] Native get() const { return native_; }

    /// Writes all bytes, and never raises a signal. A pipe takes no offset, and its reader is not
    /// waited for long.
    Result<> write(std::span<const uint8_t> bytes, std::optional<uint64_t> offset) const;
    Result<> cut_to(uint64_t bytes) const;
    /// False if another holds the lock. Where the file system has no locks, it is taken to be free.
    [[nodiscard]] bool try_lock(bool exclusive = true) const;
    void unlock() const;

private:
    static constexpr unsigned reader_timeout_ms = 2000;

    Native native_ = none;
};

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
/// At most so many bytes of a regular file. Empty if it cannot be read.
std::string contents_of(const std::string& path, size_t most_bytes);

/// A regular file, open for reading.
class File {
public:
    /// Check `is_open`. It never blocks, not even on a pipe.
    explicit File(const std::string& path);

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
    Handle handle_;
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

/// A file that `write_atomically` has not finished has this after its name, and six more letters.
inline constexpr std::string_view partial_mark = ".partial-";
/// The name that such a file was to get.
std::optional<std::string_view> name_when_written(std::string_view name);

} // namespace hexloom::os
