#pragma once

#include <string>
#include <utility>
#include <variant>

#include "diagnostics/text.h"

namespace hexloom {

/// What went wrong, or why something is refused, as a sentence for the user.
struct Error {
    std::string message;
};

template <class... Args>
Error error(fmt::format_string<const Args&...> format, const Args&... arguments) {
    return {text(format, arguments...)};
}

struct Done {};

template <class T = Done> class [[nodiscard]] Result {
public:
    Result(T value) : state_(std::move(value)) {}
    Result(Error failure) : state_(std::move(failure)) {}

    explicit operator bool() const { return state_.index() == 0; }
    T& operator*() { return std::get<0>(state_); }
    const T& operator*() const { return std::get<0>(state_); }
    T* operator->() { return &**this; }
    const T* operator->() const { return &**this; }
    [[nodiscard]] const Error& error() const { return std::get<1>(state_); }
    T take() && { return std::move(**this); }

    /// Puts an Error's message into a longer one, as the last of its arguments.
    template <class... Args>
    Result reworded(fmt::format_string<const Args&..., const std::string&> format,
                    const Args&... arguments) && {
        return *this ? std::move(*this) : Error{text(format, arguments..., error().message)};
    }

private:
    std::variant<T, Error> state_;
};

/// Gives the value of a Result, or returns its Error from the calling function, which no template
/// can do. Use it where no other object of the same expression has been made yet.
#define HEXLOOM_TRY(...)                                                                           \
    ({                                                                                             \
        auto tried = (__VA_ARGS__);                                                                \
        if (!tried) {                                                                              \
            return tried.error();                                                                  \
        }                                                                                          \
        std::move(tried).take();                                                                   \
    })

} // namespace hexloom
