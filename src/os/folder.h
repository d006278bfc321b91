#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <vector>

#include "os/file.h"

namespace hexloom::os {

/// Unless it is there.
Result<> make_folder(const std::string& path, uint32_t permissions);
/// The same with its parents.
Result<> make_folders(const std::string& path, uint32_t permissions);

using TemporaryFolder = std::shared_ptr<const std::filesystem::path>;

/// A new folder under TMPDIR that only this user can enter. The last owner removes it.
Result<TemporaryFolder> make_temporary_folder();
/// The same for a caller that removes it.
Result<std::filesystem::path> make_unique_folder();

/// A folder that several processes fill and clean.
class Folder {
public:
    explicit Folder(const std::string& path);
    ~Folder();

    /// An Error says why it could not be opened. The other members then find and change nothing.
    [[nodiscard]] Result<> opened() const { return opened_; }
    [[nodiscard]] bool is_missing() const { return is_missing_; }

    /// Keeps out all others who ask, for as long as this lives. False if another has held it for
    /// all that time. Where the file system has no locks, the folder is taken to be free.
    [[nodiscard]] bool lock(std::chrono::milliseconds patience);

    struct Item {
        std::string name;
        FileStatus status;
    };
    /// Its regular files.
    [[nodiscard]] std::vector<Item> files() const;
    [[nodiscard]] Result<> remove(const std::string& name) const;
    /// Of its file system, for this user.
    [[nodiscard]] uint64_t free_bytes() const;

    /// Gives it a time of modification that no other change would, and returns that. So while
    /// `is_stamped`, no file has come or gone.
    [[nodiscard]] int64_t stamp() const;
    [[nodiscard]] bool is_stamped(int64_t time) const;

private:
    /// What takes the lock.
    const Handle& lockable();

    Handle handle_;
    Result<> opened_ = Done{};
    bool is_missing_ = false;
    const Handle* locked_ = nullptr;
    // Windows neither lists nor locks a folder through its handle.
    std::string path_;
    Handle lock_file_;
};

} // namespace hexloom::os
