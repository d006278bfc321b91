#pragma once

namespace hexloom {

/// Calls a function when it goes out of scope, even by an exception.
template <class Function> class ScopeExit {
public:
    explicit ScopeExit(Function function) : function_(function) {}
    ScopeExit(const ScopeExit&) = delete;
    ScopeExit& operator=(const ScopeExit&) = delete;
    ~ScopeExit() { function_(); }

private:
    Function function_;
};

} // namespace hexloom
