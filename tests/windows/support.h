#pragma once

#include <gtest/gtest.h>

#include <fstream>

#include "os/folder.h"
#include "os/library.h"
#include "os/path.h"
#include "os/windows/win32.h"

namespace hexloom::test {

/// Where the test program is, with the plug-in and ggml.
inline std::filesystem::path build_folder() {
    return os::file_that_holds(reinterpret_cast<void*>(build_folder)).parent_path();
}

/// An empty folder with a name that no code page holds.
class InFolder : public testing::Test {
protected:
    void SetUp() override { std::filesystem::create_directory(folder); }

    std::filesystem::path write(const std::string& name, std::string_view contents) const {
        std::ofstream(folder / name, std::ios::binary) << contents;
        return folder / name;
    }

    os::TemporaryFolder top = *os::make_temporary_folder();
    std::filesystem::path folder = *top / L"Zoë 模型, λ";
};

} // namespace hexloom::test
