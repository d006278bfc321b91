#pragma once

#include <memory>

#include "os/file.h"

namespace hexloom::os {

/// A file or a pipe that the user has named, and that this process alone writes. Writing never
/// raises a signal, and never waits long for a reader.
class OutputFile {
public:
    /// Empties a file. If another process is writing it, opens one beside it, with this process's
    /// number in its name.
    static Result<std::unique_ptr<OutputFile>> create(const std::string& path);

    [[nodiscard]] const std::string& path() const { return path_; }

    /// A file ends with `ending` afterwards, even if the text did not fit. The next text replaces
    /// it. A pipe gets no ending.
    Result<> append(std::string_view text, std::string_view ending);

private:
    /// Opens `path_`. False if another process is writing it.
    Result<bool> open_alone();

    std::string path_;
    Handle handle_;
    bool regular_ = true;
    uint64_t bytes_ = 0; ///< before the ending
};

} // namespace hexloom::os
