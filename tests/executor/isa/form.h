#pragma once

// A form is what one kind of instruction means: its signature, and a function of its operands.
//
// A signature is the instruction as LLVM prints it, without spaces and with a letter for each
// operand: R for a register or a constant, D for a pair, P for a predicate, and V, W and Q for
// their counterparts on the vector unit. A function that takes more operands than its signature
// names gets the old value of the result first.

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "isa/registers.h"

namespace hexloom::executor {

/// Runs, and gives the one to run next. Its slots point to the result and then to the operands.
struct MicroOp {
    using Handler = const MicroOp*(const MicroOp*);
    static constexpr size_t most_slots = 8;

    Handler* run;
    void* slots[most_slots];
};

template <class T> using Lanes = T __attribute__((vector_size(vector_bytes)));
using U8 = Lanes<uint8_t>;
using I8 = Lanes<int8_t>;
using U16 = Lanes<uint16_t>;
using I16 = Lanes<int16_t>;
using U32 = Lanes<uint32_t>;
using I32 = Lanes<int32_t>;

template <class T> struct Pair {
    T low, high;
};

/// A vector with its extra bits.
struct Extended {
    static constexpr uint8_t by_default = 0b1010;

    uint32_t words[vector_bytes / 4];
    uint8_t extra[vector_bytes / 4];
};

template <class To, class From> To as(const From& from) { return __builtin_bit_cast(To, from); }

/// The vector whose lane i is each(i).
template <class T, class Each> Lanes<T> lanewise(const Each& each) {
    T result[vector_bytes / sizeof(T)];
    for (uint32_t i = 0; i < vector_bytes / sizeof(T); ++i) {
        result[i] = static_cast<T>(each(i)); // NOLINT(bugprone-signed-char-misuse): it is a number
    }
    return as<Lanes<T>>(result);
}

template <class T, class Wide> T saturated(Wide value) {
    return static_cast<T>(
        std::clamp<Wide>(value, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
}

/// How a type lies in slots: here, a word or a vector.
template <class T> struct Operand {
    static_assert(sizeof(T) == 4 || sizeof(T) == vector_bytes);
    static constexpr size_t slots = 1;

    static T read(void* const* at) {
        T value;
        std::memcpy(&value, *at, sizeof value);
        return value;
    }
    static void write(void* const* at, const T& value) {
        std::memcpy(*at, &value, sizeof value);
        if constexpr (sizeof(T) == vector_bytes) {
            static_cast<VectorRegister*>(*at)->has_extra = false;
        }
    }
};

template <> struct Operand<void> {
    static constexpr size_t slots = 0;
};

/// A predicate is tested by its lowest bit, and set in all eight.
template <> struct Operand<bool> {
    static constexpr size_t slots = 1;

    static bool read(void* const* at) { return (Operand<uint32_t>::read(at) & 1) != 0; }
    static void write(void* const* at, bool value) {
        Operand<uint32_t>::write(at, value ? 0xFF : 0);
    }
};

template <class T> struct Operand<Pair<T>> {
    static constexpr size_t slots = 2;

    static Pair<T> read(void* const* at) {
        return {Operand<T>::read(at), Operand<T>::read(at + 1)};
    }
    static void write(void* const* at, const Pair<T>& value) {
        Operand<T>::write(at, value.low);
        Operand<T>::write(at + 1, value.high);
    }
};

template <class T>
    requires(std::is_integral_v<T> && sizeof(T) == 8)
struct Operand<T> {
    using Words = Operand<Pair<uint32_t>>;
    static constexpr size_t slots = 2;

    static T read(void* const* at) { return as<T>(Words::read(at)); }
    static void write(void* const* at, T value) { Words::write(at, as<Pair<uint32_t>>(value)); }
};

template <> struct Operand<Extended> {
    static constexpr size_t slots = 1;

    static Extended read(void* const* at) {
        const auto& from = *static_cast<const VectorRegister*>(*at);
        Extended value;
        std::memcpy(&value, &from, sizeof value);
        if (!from.has_extra) {
            std::memset(value.extra, Extended::by_default, sizeof value.extra);
        }
        return value;
    }
    static void write(void* const* at, const Extended& value) {
        std::memcpy(*at, &value, sizeof value);
        static_cast<VectorRegister*>(*at)->has_extra = true;
    }
};

class Form {
public:
    template <class Function>
    Form(std::string_view its_signature, Function /*function*/)
        : Form(its_signature, Function{}, &Function::operator()) {}

    std::string_view signature;
    MicroOp::Handler* run;
    size_t slots;

private:
    template <class Function, class Result, class... Operands>
    Form(std::string_view its_signature, Function /*function*/,
         Result (Function::* /*call*/)(Operands...) const)
        : signature(its_signature), run(handle<Function, Result, std::decay_t<Operands>...>),
          slots((Operand<Result>::slots + ... + Operand<std::decay_t<Operands>>::slots)) {}

    template <class Function, class Result, class... Operands>
    [[gnu::flatten]] static const MicroOp* handle(const MicroOp* op) {
        static constexpr size_t widths[] = {Operand<Result>::slots, Operand<Operands>::slots...};
        const auto call = [&]<size_t... I>(std::index_sequence<I...>) {
            [[maybe_unused]] const auto at = [&](size_t operand) {
                void* const* slot = op->slots;
                for (size_t i = 0; i <= operand; ++i) {
                    slot += widths[i];
                }
                return slot;
            };
            return Function{}(Operand<Operands>::read(at(I))...);
        };
        if constexpr (std::is_void_v<Result>) {
            call(std::index_sequence_for<Operands...>{});
        } else {
            Operand<Result>::write(op->slots, call(std::index_sequence_for<Operands...>{}));
        }
        return op + 1;
    }
};

using Forms = std::vector<Form>;

Forms scalar_forms();
Forms scalar_float_forms();
Forms vector_forms();
Forms qfloat_forms(uint32_t version);
/// Loads, stores and branches, which keep their order within a packet.
Forms access_forms();
/// So do these, which other threads or a unit can see. Each waits until no thread is behind.
Forms unit_forms();

} // namespace hexloom::executor
