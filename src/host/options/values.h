#pragma once

// The syntax of options' values. Each reader takes trimmed text, and gives nothing for other text.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hexloom::values {

std::string trimmed(std::string_view value);
std::string lower_case(std::string value);
bool is_one_of(const std::string& word, std::initializer_list<std::string_view> words);

/// The trimmed parts between commas.
std::vector<std::string> items(const std::string& list);

/// Decimal, or hexadecimal after "0x".
std::optional<uint64_t> number(std::string_view value);

/// The numbers that a list such as "0,4-7" names, in order and each once. All are below `limit`.
std::optional<std::vector<uint32_t>> ranges(const std::string& list, uint32_t limit);

/// A number, or one with a fraction or an exponent. Never negative.
std::optional<double> real(const std::string& value);

/// A number that fits an int, or a word for no (0) or yes (`yes`).
std::optional<uint64_t> level(const std::string& value, uint64_t yes = 1);

/// Bytes, from a real number with K, M or G. A bare number is MiB.
std::optional<uint64_t> size(const std::string& value);

/// A path as a shell would pass it on: "~", "~user", "$NAME" or "${NAME}" at its start is expanded.
/// Nothing if that user or variable is unknown.
std::optional<std::string> path(const std::string& value);

/// Text that is safe to show within one line of the log.
std::string printable(std::string value);

} // namespace hexloom::values
