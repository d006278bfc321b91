#include "os/process.h"

#include <algorithm>
#include <clocale>
#include <cstdlib>

#include "os/path.h"
#include "os/windows/win32.h"

namespace hexloom::os {
namespace {

std::optional<std::filesystem::path> program_at(const std::filesystem::path& path) {
    std::filesystem::path file = path;
    file += _wcsicmp(path.extension().c_str(), L".exe") == 0 ? L"" : L".exe";
    // Not std::filesystem, which cannot follow the links of the Store's programs, such as Python.
    const DWORD attributes = GetFileAttributesW(file.c_str());
    return attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_DIRECTORY) == 0
               ? std::optional(file)
               : std::nullopt;
}

/// The line that the C library of a program splits into these words again.
std::string command_line_of(std::span<const std::string> words) {
    std::string line;
    for (const std::string& word : words) {
        line += line.empty() ? "" : " ";
        // Programs that MinGW built would expand a bare * or ?, and take ' for a quote.
        if (!word.empty() && word.find_first_of(" \t\n\v\"'*?") == std::string::npos) {
            line += word;
            continue;
        }
        // Backslashes are plain, except before a quote, where two stand for one.
        line += '"';
        size_t backslashes = 0;
        for (const char c : word) {
            line.append(c == '"' ? backslashes + 1 : 0, '\\') += c;
            backslashes = c == '\\' ? backslashes + 1 : 0;
        }
        line.append(backslashes, '\\') += '"';
    }
    return line;
}

/// This process's environment with some changes: "NAME=value" and a zero for each variable.
std::wstring environment_block(const Settings& settings) {
    const auto before = [](const std::wstring& a, const std::wstring& b) {
        return CompareStringOrdinal(a.c_str(), -1, b.c_str(), -1, TRUE) == CSTR_LESS_THAN;
    };
    std::map<std::wstring, std::wstring, decltype(before)> variables;
    const std::unique_ptr<wchar_t, decltype(&FreeEnvironmentStringsW)> own(GetEnvironmentStringsW(),
                                                                           FreeEnvironmentStringsW);
    for (const wchar_t* entry = own.get(); entry != nullptr && *entry != 0;
         entry += wcslen(entry) + 1) {
        if (const wchar_t* equals = wcschr(entry + 1, L'=')) { // a name may begin with one
            variables[{entry, equals}] = equals + 1;
        }
    }
    for (const auto& [name, value] : settings) {
        variables.erase(win32::wide(name));
        if (!value.empty()) {
            variables[win32::wide(name)] = win32::wide(value);
        }
    }
    std::wstring block;
    for (const auto& [name, value] : variables) {
        block.append(name).append(L"=").append(value) += L'\0';
    }
    return block + L'\0';
}

/// Children in it end when this process does, even if that is killed. Theirs are not in it.
HANDLE job_of_children() {
    static const HANDLE job = [] {
        HANDLE made = CreateJobObjectW(nullptr, nullptr);
        JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits{};
        limits.BasicLimitInformation.LimitFlags =
            JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK;
        SetInformationJobObject(made, JobObjectExtendedLimitInformation, &limits, sizeof limits);
        return made;
    }();
    return job;
}

/// `output` takes standard output and standard error; if it is null, they are ours.
Result<Handle> start_program(std::vector<std::string> command, const Settings& settings,
                             HANDLE output) {
    // A batch file would be given to cmd.exe, which takes parts of any argument for commands.
    const std::optional<std::filesystem::path> program = program_at(path_from(command[0]));
    if (!program) {
        return error("cannot run {}: there is no such .exe file", command[0]);
    }
    command[0] = utf8_of(std::filesystem::path(*program).make_preferred());
    std::wstring line = win32::wide(command_line_of(command));
    std::wstring variables = environment_block(settings);
    STARTUPINFOW start{.cb = sizeof start,
                       .dwFlags = STARTF_USESTDHANDLES,
                       .hStdInput = GetStdHandle(STD_INPUT_HANDLE),
                       .hStdOutput = output != nullptr ? output : GetStdHandle(STD_OUTPUT_HANDLE),
                       .hStdError = output != nullptr ? output : GetStdHandle(STD_ERROR_HANDLE)};
    for (HANDLE stream : {start.hStdInput, start.hStdOutput, start.hStdError}) {
        SetHandleInformation(stream, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
    }
    PROCESS_INFORMATION child{};
    if (!CreateProcessW(program->c_str(), line.data(), nullptr, nullptr, TRUE,
                        CREATE_UNICODE_ENVIRONMENT | CREATE_SUSPENDED, variables.data(), nullptr,
                        &start, &child)) {
        return error("cannot run {}: {}", command[0], win32::failure().message);
    }
    AssignProcessToJobObject(job_of_children(), child.hProcess);
    ResumeThread(Handle(child.hThread).get());
    return Handle(child.hProcess);
}

DWORD exit_code_of(const Handle& child) {
    WaitForSingleObject(child.get(), INFINITE);
    win32::processor_time_of_children += win32::processor_time_of(child.get());
    DWORD code = 1;
    GetExitCodeProcess(child.get(), &code);
    return code;
}

} // namespace

std::optional<std::filesystem::path> program_in(std::string folder, const std::string& name) {
    std::erase(folder, '"');
    // An empty entry is not the current folder here, and PATH often ends with one.
    return folder.empty() ? std::nullopt : program_at(path_from(folder) / path_from(name));
}

// Most programs get their arguments and variables in a code page, so only ASCII is safe. A name
// with other letters has a second one of 8.3 letters, unless the volume keeps none.
std::string plain_path(const std::string& path, const char* special) {
    const auto is_plain = [&](const std::filesystem::path& part) {
        const std::string name = utf8_of(part);
        return name.find_first_of(special) == std::string::npos &&
               std::ranges::none_of(name, [](unsigned char c) { return c >= 0x80; });
    };
    std::filesystem::path plain;
    for (const std::filesystem::path& part : path_from(path)) {
        plain /= part;
        if (!is_plain(part)) {
            const std::filesystem::path brief = win32::string_from([&](wchar_t* to, DWORD size) {
                return GetShortPathNameW(plain.c_str(), to, size);
            });
            if (brief.empty() || !is_plain(brief.filename())) {
                return path;
            }
            plain.replace_filename(brief.filename());
        }
    }
    return utf8_of(plain);
}

Error become(std::vector<std::string> command, const Settings& settings) {
    const Handle child = HEXLOOM_TRY(start_program(std::move(command), settings, nullptr));
    // The console sends Ctrl-C to both, and it is the program's.
    SetConsoleCtrlHandler(
        [](DWORD event) -> BOOL { return event == CTRL_C_EVENT || event == CTRL_BREAK_EVENT; },
        TRUE);
    std::exit(static_cast<int>(exit_code_of(child)));
}

Result<Finished> run_to_end(const std::vector<std::string>& command, const Settings& settings) {
    HANDLE ends[2] = {};
    if (!CreatePipe(&ends[0], &ends[1], nullptr, 0)) {
        return error("cannot start {}: {}", command[0], win32::failure().message);
    }
    const Handle reader(ends[0]);
    const Handle child = HEXLOOM_TRY(start_program(command, settings, Handle(ends[1]).get()));
    std::string output;
    char block[4096];
    for (DWORD count = 0; ReadFile(reader.get(), block, sizeof block, &count, nullptr);) {
        output.append(block, count);
    }
    std::erase(output, '\r');
    const DWORD code = exit_code_of(child);
    if (code >= 0xC0000000) {
        constexpr DWORD no_such_library = 0xC0000135;
        output += text("\nerror: {} was ended by: status {:#x}{}", command[0], code,
                       code == no_such_library ? ", since a DLL that it needs is missing" : "");
    }
    return Finished{output, code == 0};
}

// The C library then converts what it writes to a console.
void print_utf8() { static_cast<void>(std::setlocale(LC_CTYPE, ".UTF-8")); }

} // namespace hexloom::os
