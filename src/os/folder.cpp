#include "os/folder.h"

#include <thread>

#include "os/path.h"

namespace hexloom::os {

Result<> make_folders(const std::string& path, uint32_t permissions) {
    for (size_t end = 0;
         (end = path.find_first_of(folder_separators, end + 1)) != std::string::npos;) {
        static_cast<void>(make_folder(path.substr(0, end), permissions));
    }
    return make_folder(path, permissions);
}

Result<TemporaryFolder> make_temporary_folder() {
    const std::filesystem::path made = HEXLOOM_TRY(make_unique_folder().reworded(
        "cannot make a folder under {}: {}", is_windows ? "TMP" : "TMPDIR"));
    return TemporaryFolder(new std::filesystem::path(made), [](const std::filesystem::path* path) {
        std::error_code ignored;
        std::filesystem::remove_all(*path, ignored);
        delete path;
    });
}

// Closing is not enough if a child has the descriptor too, and Windows takes its time over the
// locks of a closed file.
Folder::~Folder() {
    if (locked_ != nullptr) {
        locked_->unlock();
    }
}

bool Folder::lock(std::chrono::milliseconds patience) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    const Handle& handle = lockable();
    while (locked_ == nullptr && !handle.try_lock()) {
        if (std::chrono::steady_clock::now() >= deadline) {
            return false;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    locked_ = &handle;
    return true;
}

} // namespace hexloom::os
