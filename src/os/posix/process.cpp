#include "os/process.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace hexloom::os {

std::optional<std::filesystem::path> program_in(std::string folder, const std::string& name) {
    const std::filesystem::path path = std::filesystem::path(std::move(folder)) / name;
    return access(path.c_str(), X_OK) == 0 && std::filesystem::is_regular_file(path)
               ? std::optional(path)
               : std::nullopt;
}

std::string plain_path(const std::string& path, const char* special) {
    const bool plain = path.find_first_of(special) == std::string::npos;
    const int descriptor = plain ? -1 : open(path.c_str(), O_RDONLY);
    return descriptor < 0 ? path : text("/proc/self/fd/{}", descriptor);
}

Error become(std::vector<std::string> command, const Settings& settings) {
    for (const auto& [name, value] : settings) {
        value.empty() ? unsetenv(name.c_str()) : setenv(name.c_str(), value.c_str(), 1);
    }
    std::vector<char*> arguments(command.size() + 1);
    for (size_t i = 0; i < command.size(); ++i) {
        arguments[i] = command[i].data();
    }
    execv(arguments[0], arguments.data());
    return error("cannot run {}: {}", command[0], std::strerror(errno));
}

Result<Finished> run_to_end(const std::vector<std::string>& command, const Settings& settings) {
    int ends[2];
    const pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0) {
        return error("cannot start {}: {}", command[0], std::strerror(errno));
    }
    if (child == 0) {
        dup2(ends[1], STDOUT_FILENO);
        dup2(ends[1], STDERR_FILENO);
        const Error failure = become(command, settings);
        static_cast<void>(std::fprintf(stderr, "error: %s\n", failure.message.c_str()));
        _exit(127);
    }
    close(ends[1]);
    std::string output;
    char block[4096];
    for (ssize_t count = 0; (count = read(ends[0], block, sizeof block)) > 0;) {
        output.append(block, count);
    }
    close(ends[0]);
    int status = 0;
    if (waitpid(child, &status, 0) == child && WIFSIGNALED(status)) {
        output += text("\nerror: {} was ended by: {}", command[0], strsignal(WTERMSIG(status)));
    }
    return Finished{output, status == 0};
}

void print_utf8() {}

} // namespace hexloom::os
