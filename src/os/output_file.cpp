#include "os/output_file.h"

#include "os/environment.h"
#include "os/failure.h"
#include "os/path.h"

namespace hexloom::os {

Result<std::unique_ptr<OutputFile>> OutputFile::create(const std::string& path) {
    std::filesystem::path beside = path_from(path);
    beside.replace_extension(
        path_from(text(".{}{}", process_number(), utf8_of(beside.extension()))));
    for (const std::string& name : {path, utf8_of(beside)}) {
        auto file = std::make_unique<OutputFile>();
        file->path_ = name;
        if (const bool is_ours = HEXLOOM_TRY(file->open_alone()); is_ours) {
            HEXLOOM_TRY(file->regular_ ? file->handle_.cut_to(0) : Done{});
            return file;
        }
        if (!file->regular_) {
            break;
        }
    }
    return error("another process is writing it");
}

Result<> OutputFile::append(std::string_view text, std::string_view ending) {
    if (!regular_) {
        return handle_.write(bytes_of(text), std::nullopt);
    }
    if (bytes_ + text.size() + ending.size() > max_file_bytes()) {
        return failure_of(EFBIG);
    }
    Result<> written = handle_.write(bytes_of(std::string(text).append(ending)), bytes_);
    if (written) {
        bytes_ += text.size();
    } else if (handle_.cut_to(bytes_) && bytes_ > 0) {
        static_cast<void>(handle_.write(bytes_of(ending), bytes_));
    }
    return written;
}

} // namespace hexloom::os
