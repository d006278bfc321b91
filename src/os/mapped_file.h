#pragma once

#include <vector>

#include "os/file.h"

namespace hexloom::os {

/// Bytes of a regular file that the host program has mapped shared and read-only, as llama.cpp maps
/// a model. Such pages hold nothing but the file, so dropping them loses nothing: the next read
/// faults them in again. That is not so for anonymous memory, nor for a private mapping.
class MappedFile {
public:
    /// Nothing for any other memory. Valid only while the caller keeps `bytes` mapped.
    /// `ask_kernel` is false in tests of kernels before Linux 6.11. It allocates nothing.
    static std::optional<MappedFile> behind(std::span<const uint8_t> bytes, bool ask_kernel = true);

    /// Takes some of the bytes out of this process's resident memory, with their neighbours in the
    /// mapping. The page cache keeps them.
    void release(size_t first, size_t end) const;

    char path[max_path_bytes] = {};
    uint64_t offset = 0; ///< of the bytes, in the file
    /// Unless the path now leads to another file.
    std::optional<FileStatus> status;

private:
    uintptr_t address_ = 0;
    uintptr_t mapping_start_ = 0;
    uintptr_t mapping_end_ = 0;
};

/// The path of each mapping of a file in this process. Empty where the system does not say.
std::vector<std::string> mapped_files();

} // namespace hexloom::os
