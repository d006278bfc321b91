// `hexloom adapt`: compiles src/adapter and the loader against another ggml's headers, and links
// them with the engine in libhexloom.a. The plug-in hands over to the result when none of its own
// fits.

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <iterator>
#include <set>
#include <sstream>

#include "commands.h"
#include "loader/added_adapters.h"
#include "programs.h"

namespace hexloom::tools {
namespace {

namespace fs = std::filesystem;

Result<fs::path> ggml_in(const fs::path& source) {
    for (const char* below : {"", "ggml", "vendor/llama.cpp/ggml", "whisper.cpp/ggml"}) {
        if (fs::exists(source / below / "src/ggml-backend-impl.h")) {
            return fs::canonical(source / below);
        }
    }
    return error("'{}' has neither src/ggml-backend-impl.h nor ggml/src/ggml-backend-impl.h; name "
                 "the source folder of the program's ggml",
                 source.string());
}

Result<std::string> stated_version(const fs::path& ggml) {
    std::ifstream file(ggml / "CMakeLists.txt");
    const std::string project(std::istreambuf_iterator<char>(file), {});
    std::string version;
    for (const char* part : {"MAJOR", "MINOR", "PATCH"}) {
        const std::string mark = text("set(GGML_VERSION_{} ", part);
        const size_t at = project.find(mark);
        if (at == std::string::npos) {
            return error("{}/CMakeLists.txt does not set GGML_VERSION_{}", ggml.string(), part);
        }
        version += text("{}{}", version.empty() ? "" : ".",
                        std::strtoul(&project[at + mark.size()], nullptr, 10));
    }
    return version;
}

/// One translation unit, which is the quickest. The loader declares ggml's functions in its own
/// way, and so is a second.
void write_units(const fs::path& sources, const fs::path& adapter, const fs::path& loader) {
    for (const auto& [folder, unit] :
         {std::pair("adapter", adapter), std::pair("loader", loader)}) {
        std::set<fs::path> files;
        for (const fs::path& file : fs::recursive_directory_iterator(sources / folder)) {
            if (file.extension() == ".cpp" && file.filename() != "linked.cpp") {
                files.insert(file.lexically_relative(sources));
            }
        }
        std::ofstream out(unit);
        for (const fs::path& file : files) {
            out << "#include " << file << '\n';
        }
    }
    std::ofstream(adapter, std::ios::app)
        << "constexpr const hexloom::loader::Adapter* listed[] = "
           "{&hexloom::ggml::HEXLOOM_ADAPTER};\n"
           "const hexloom::loader::Module hexloom::loader::this_module{\"added\", listed};\n";
}

void add_words(std::vector<std::string>& command, const char* variable, const char* otherwise) {
    const char* given = std::getenv(variable);
    std::istringstream words(given != nullptr && given[0] != '\0' ? given : otherwise);
    command.insert(command.end(), std::istream_iterator<std::string>(words), {});
}

/// The engine looks for the device's files beside itself.
void link_device_files(const fs::path& modules, const fs::path& folder) {
    for (const fs::path& file : fs::directory_iterator(modules)) {
        const std::string name = file.filename();
        if (name.ends_with("_skel.so") || name == "hexloom-emulated") {
            fs::remove(folder / name);
            fs::create_symlink(file, folder / name);
        }
    }
}

} // namespace

ExitCode adapt(const fs::path& source) {
    const fs::path ggml = HEXLOOM_TRY(ggml_in(source));
    const std::string version = HEXLOOM_TRY(stated_version(ggml));
    const fs::path engine = HEXLOOM_TRY(find_module("libhexloom.a"));
    const fs::path folder = loader::added_adapters_folder();
    if (folder.empty()) {
        return error("there is nowhere to keep an adapter; set HOME or XDG_DATA_HOME");
    }
    std::vector<std::string> command;
    add_words(command, "CXX", "c++");
    command.resize(std::max<size_t>(command.size(), 1), "c++");
    command[0] = HEXLOOM_TRY(find_program(command[0]).reworded("{}; set CXX to a C++20 compiler"));
    const fs::path kit = engine.parent_path() / "kit";
    const fs::path result = folder / text("libggml-hexloom-{}.so", version);
    const fs::path scratch = folder / text("building-{}", version);
    fs::remove_all(scratch);
    fs::create_directories(scratch);
    write_units(kit / "src", scratch / "adapter.cpp", scratch / "loader.cpp");
    std::ofstream(scratch / "exports")
        << text("{{ global: {}; local: *; }};\n", loader::hand_over_name);

    command.insert(command.end(),
                   {"-std=c++20", "-O1", "-w", "-DNDEBUG", "-fPIC", "-fvisibility=hidden",
                    "-shared", "-pthread", "-I", kit / "src", "-I", kit, "-I", ggml / "include",
                    "-I", ggml / "src", "-DHEXLOOM_ADAPTER=hexloom_adapter_added",
                    text("-DHEXLOOM_VERSION=\"{}\"", HEXLOOM_VERSION),
                    text("-DHEXLOOM_GGML_VERSION=\"{}\"", version)});
    add_words(command, "CXXFLAGS", "");
    command.insert(command.end(),
                   {scratch / "adapter.cpp", scratch / "loader.cpp", engine, "-ldl",
                    "-Wl,-z,defs,-z,nodelete,--gc-sections", "-Xlinker", "--version-script",
                    "-Xlinker", scratch / "exports", "-o", scratch / "built"});
    std::cerr << "hexloom: building an adapter for ggml " << version << '\n';
    const Result<Finished> run = run_to_end(command, {});
    const bool built = run && fs::exists(scratch / "built");
    if (built) {
        link_device_files(engine.parent_path(), folder);
        fs::rename(scratch / "built", result);
    }
    fs::remove_all(scratch);
    if (!built) {
        return error("{}\nThe adapter does not build against ggml {}; that needs a newer Hexloom.",
                     run ? run->output : run.error().message, version);
    }
    std::cout << "The plug-in now serves ggml " << version << " through " << result.string()
              << '\n';
    return 0;
}

} // namespace hexloom::tools
