#include "host/options/values.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <locale>
#include <set>
#include <sstream>

#include "os/environment.h"
#include "os/path.h"

namespace hexloom::values {

std::string trimmed(std::string_view value) {
    constexpr std::string_view spaces = " \t\r\n";
    value.remove_prefix(std::min(value.find_first_not_of(spaces), value.size()));
    return std::string(value.substr(0, value.find_last_not_of(spaces) + 1));
}

std::string lower_case(std::string value) {
    // Not std::tolower, which follows the host program's locale.
    std::ranges::transform(value, value.begin(), [](char c) {
        return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    });
    return value;
}

bool is_one_of(const std::string& word, std::initializer_list<std::string_view> words) {
    return std::ranges::count(words, word) > 0;
}

std::vector<std::string> items(const std::string& list) {
    std::vector<std::string> result;
    for (size_t start = 0; start <= list.size();) {
        const size_t end = std::min(list.find(',', start), list.size());
        result.push_back(trimmed(std::string_view(list).substr(start, end - start)));
        start = end + 1;
    }
    return result;
}

std::optional<uint64_t> number(std::string_view value) {
    value.remove_prefix(value.starts_with('+') ? 1 : 0);
    const bool hex = value.starts_with("0x") || value.starts_with("0X");
    value.remove_prefix(hex ? 2 : 0);
    uint64_t result = 0;
    const char* last = value.data() + value.size();
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the end is given
    const auto [end, failure] = std::from_chars(value.data(), last, result, hex ? 16 : 10);
    return failure == std::errc{} && end == last ? std::optional(result) : std::nullopt;
}

std::optional<std::vector<uint32_t>> ranges(const std::string& list, uint32_t limit) {
    std::set<uint32_t> named;
    for (const std::string& item : items(list)) {
        const size_t dash = item.find('-');
        const std::optional<uint64_t> first = number(trimmed(item.substr(0, dash)));
        const auto last =
            dash == std::string::npos ? first : number(trimmed(item.substr(dash + 1)));
        if (!first || !last || *first > *last || *last >= limit) {
            return std::nullopt;
        }
        for (uint64_t each = *first; each <= *last; ++each) {
            named.insert(static_cast<uint32_t>(each));
        }
    }
    return std::vector(named.begin(), named.end());
}

std::optional<double> real(const std::string& value) {
    if (const std::optional<uint64_t> whole = number(value)) {
        return static_cast<double>(*whole);
    }
    std::istringstream in(value);
    in.imbue(std::locale::classic());
    double result = 0;
    return in >> result && in.eof() && result >= 0 ? std::optional(result) : std::nullopt;
}

std::optional<uint64_t> level(const std::string& value, uint64_t yes) {
    const std::string word = lower_case(value);
    if (is_one_of(word, {"yes", "y", "on", "true", "enable", "enabled"})) {
        return yes;
    }
    if (is_one_of(word, {"no", "n", "off", "false", "disable", "disabled", "none"})) {
        return 0;
    }
    const std::optional<uint64_t> parsed = number(value);
    return parsed && *parsed <= INT32_MAX ? parsed : std::nullopt;
}

std::optional<uint64_t> size(const std::string& value) {
    constexpr std::string_view units = "kmg";
    const std::string lower = lower_case(value);
    const size_t digits = std::min(lower.find_first_of(units), lower.size());
    const std::string unit = digits < lower.size() ? lower.substr(digits) : "m";
    const std::optional<double> count = real(trimmed(lower.substr(0, digits)));
    const bool is_word = std::ranges::all_of(unit, [](char c) { return c >= 'a' && c <= 'z'; });
    if (!count || *count >= 0x1p32 || !is_word) {
        return std::nullopt;
    }
    // Whole KiB, since sizes are divided into aligned parts. Only 0 gives 0, which has a meaning.
    const double kibibytes = std::ldexp(*count, 10 * static_cast<int>(units.find(unit[0])));
    return static_cast<uint64_t>(kibibytes < 1 ? std::ceil(kibibytes) : kibibytes) << 10;
}

std::optional<std::string> path(const std::string& value) {
    if (!value.starts_with('~') && !value.starts_with('$')) {
        return value;
    }
    const size_t slash = std::min(value.find_first_of(os::folder_separators), value.size());
    std::string name = value.substr(1, slash - 1);
    std::string start;
    if (value[0] == '~') {
        start = os::home_folder(name);
    } else {
        name =
            name.starts_with('{') && name.ends_with('}') ? name.substr(1, name.size() - 2) : name;
        const char* found = os::environment(name.c_str());
        start = found != nullptr ? found : "";
    }
    return start.empty() ? std::nullopt : std::optional(start + value.substr(slash));
}

std::string printable(std::string value) {
    std::ranges::replace_if(value, [](unsigned char c) { return c < ' '; }, '?');
    return value;
}

} // namespace hexloom::values
