#include "os/windows/command_line.h"

namespace hexloom::os::win32 {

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

} // namespace hexloom::os::win32
