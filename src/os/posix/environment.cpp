#include "os/environment.h"

#include <cstdlib>
#include <cstring>
#include <fstream>

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

namespace hexloom::os {

const char* environment(const char* name) { return std::getenv(name); }

void set_environment(const std::string& name, const std::string& value) {
    setenv(name.c_str(), value.c_str(), 1);
}

std::vector<std::string> environment_names() {
    std::vector<std::string> names;
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
        names.emplace_back(*entry, std::strcspn(*entry, "="));
    }
    return names;
}

std::string home_folder(const std::string& user) {
    if (const char* home = std::getenv("HOME"); user.empty() && home != nullptr && *home != 0) {
        return home;
    }
    std::vector<char> texts(16384);
    passwd entry{};
    passwd* found = nullptr;
    if (user.empty()) {
        getpwuid_r(geteuid(), &entry, texts.data(), texts.size(), &found);
    } else {
        getpwnam_r(user.c_str(), &entry, texts.data(), texts.size(), &found);
    }
    return found != nullptr && found->pw_dir != nullptr ? found->pw_dir : "";
}

bool is_anothers(const std::string& folder) {
    struct stat status{};
    return stat(folder.c_str(), &status) == 0 && status.st_uid != geteuid();
}

unsigned process_number() { return getpid(); }

std::vector<std::string> program_arguments() {
    std::vector<std::string> arguments;
    std::ifstream in("/proc/self/cmdline");
    for (std::string argument; std::getline(in, argument, '\0');) {
        arguments.push_back(argument);
    }
    return arguments;
}

} // namespace hexloom::os
