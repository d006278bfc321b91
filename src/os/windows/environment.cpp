#include "os/environment.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <set>

#include "os/windows/win32.h"

namespace hexloom::os {

const char* environment(const char* name) {
    const std::wstring variable = win32::wide(name);
    if (GetEnvironmentVariableW(variable.c_str(), nullptr, 0) == 0) {
        return nullptr;
    }
    const std::wstring value = win32::string_from([&](wchar_t* to, DWORD size) {
        return GetEnvironmentVariableW(variable.c_str(), to, size);
    });
    // Callers keep the pointers, so each value stays for good.
    struct Values {
        std::mutex mutex;
        std::set<std::string> all;
    };
    static auto* const values = new Values;
    const std::scoped_lock lock(values->mutex);
    return values->all.insert(win32::narrow(value)).first->c_str();
}

void set_environment(const std::string& name, const std::string& value) {
    // This sets the system's variable, and the C library's copy of it too.
    _wputenv_s(win32::wide(name).c_str(), win32::wide(value).c_str());
}

std::vector<std::string> environment_names() {
    const std::unique_ptr<wchar_t, decltype(&FreeEnvironmentStringsW)> block(
        GetEnvironmentStringsW(), FreeEnvironmentStringsW);
    std::vector<std::string> names;
    for (const wchar_t* entry = block.get(); entry != nullptr && *entry != 0;
         entry += wcslen(entry) + 1) {
        if (*entry != L'=') { // the current folder of a drive
            names.push_back(win32::narrow({entry, wcscspn(entry, L"=")}));
        }
    }
    return names;
}

std::string home_folder(const std::string& user) {
    const char* home = user.empty() ? environment("USERPROFILE") : nullptr;
    return home != nullptr ? home : "";
}

bool is_anothers(const std::string& /*folder*/) { return false; }

unsigned process_number() { return GetCurrentProcessId(); }

std::vector<std::string> program_arguments() {
    // Not an import, since that library brings the desktop's into the host program.
    auto* const split =
        win32::system_function<LPWSTR*(LPCWSTR, int*)>(L"shell32.dll", "CommandLineToArgvW");
    int count = 0;
    const std::unique_ptr<LPWSTR, decltype(&LocalFree)> words(
        split != nullptr ? split(GetCommandLineW(), &count) : nullptr, LocalFree);
    std::vector<std::string> arguments(words ? count : 0);
    std::transform(words.get(), words.get() + arguments.size(), arguments.begin(), win32::narrow);
    return arguments;
}

} // namespace hexloom::os
