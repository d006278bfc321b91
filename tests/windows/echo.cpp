// A child for the tests. It prints its arguments and the variable ECHO as its C library gives them,
// each with a bar after it, and fails if it has no argument.

#include <windows.h>

#include <cstdio>
#include <cstdlib>

int wmain(int count, wchar_t** words) {
    for (int i = 1; i <= count; ++i) {
        const wchar_t* word = i < count ? words[i] : _wgetenv(L"ECHO");
        char bytes[1024] = "unset";
        if (word != nullptr) {
            WideCharToMultiByte(CP_UTF8, 0, word, -1, bytes, sizeof bytes, nullptr, nullptr);
        }
        std::fprintf(i < count ? stdout : stderr, "%s|", bytes);
        std::fflush(stdout);
    }
    return count > 1 ? 0 : 3;
}
