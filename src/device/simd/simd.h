#pragma once

// What kernels see of an instruction set. Integer vectors are the compiler's own. Float vectors are
// wrapped, because the NPU's float arithmetic is not IEEE's: in particular, no infinity may enter a
// sum or a product. Comparing, choosing and moving one is fine.

#include HEXLOOM_ISA_HEADER

namespace hexloom::HEXLOOM_ISA {

struct F32 {
    Floats v;

    F32() = default;
    HEXLOOM_INLINE F32(Floats value) : v(value) {}
    HEXLOOM_INLINE F32(float value) : v(bits_as<Floats>(U32{} + bits_as<uint32_t>(value))) {}
};

HEXLOOM_INLINE F32 operator+(F32 a, F32 b) { return Isa::add(a.v, b.v); }
HEXLOOM_INLINE F32 operator-(F32 a, F32 b) { return Isa::sub(a.v, b.v); }
HEXLOOM_INLINE F32 operator*(F32 a, F32 b) { return Isa::mul(a.v, b.v); }
HEXLOOM_INLINE F32 operator/(F32 a, F32 b) { return Isa::div(a.v, b.v); }
HEXLOOM_INLINE I32 operator<(F32 a, F32 b) { return Isa::less(a.v, b.v); }
HEXLOOM_INLINE F32 fma(F32 a, F32 b, F32 c) { return Isa::fma(a.v, b.v, c.v); }
HEXLOOM_INLINE F32 max(F32 a, F32 b) { return Isa::max(a.v, b.v); }
HEXLOOM_INLINE F32 min(F32 a, F32 b) { return Isa::min(a.v, b.v); }
HEXLOOM_INLINE F32 sqrt(F32 a) { return Isa::sqrt(a.v); }
HEXLOOM_INLINE F32 to_float(I32 a) { return Isa::to_float(a); }
HEXLOOM_INLINE I32 round(F32 a) { return Isa::round(a.v); }

HEXLOOM_INLINE U32 bits(F32 a) { return bits_as<U32>(a.v); }
HEXLOOM_INLINE F32 from_bits(U32 a) { return bits_as<Floats>(a); }
HEXLOOM_INLINE F32 operator-(F32 a) { return from_bits(bits(a) ^ 0x80000000U); }
HEXLOOM_INLINE F32 abs(F32 a) { return from_bits(bits(a) & 0x7FFFFFFFU); }
HEXLOOM_INLINE F32 select(I32 condition, F32 yes, F32 no) {
    return from_bits(condition != 0 ? bits(yes) : bits(no));
}
HEXLOOM_INLINE float first_lane(F32 a) { return a.v[0]; }

// Loads and stores take any alignment.
HEXLOOM_INLINE F32 load(const float* from) { return read_as<Floats>(from); }
HEXLOOM_INLINE void store(float* to, F32 a) { write_as(to, a.v); }
HEXLOOM_INLINE F32 load_half(const void* from) { return Isa::load_half(from); }
HEXLOOM_INLINE F32 load_bfloat(const void* from) { return from_bits(Isa::load_u16(from) << 16); }

/// The other lanes are zero.
HEXLOOM_INLINE F32 load(const float* from, uint32_t count) {
    return count == lanes ? load(from) : F32(Isa::load_first(from, count));
}

HEXLOOM_INLINE void store(float* to, F32 a, uint32_t count) {
    if (count == lanes) {
        store(to, a);
    } else {
        Isa::store_first(to, a.v, count);
    }
}

/// Calls body(row, column) for each place of a grid, written out row by row.
template <int Rows, int Columns, class Body> HEXLOOM_INLINE void unrolled_grid(const Body& body) {
    unrolled<Rows * Columns>([&](int i) HEXLOOM_LAMBDA { body(i / Columns, i % Columns); });
}

/// Calls block(Constant<n>, first) over `count` items, with the largest n first.
template <int Largest, int... Smaller, class Block>
HEXLOOM_INLINE void in_blocks(uint32_t count, const Block& block, uint32_t first = 0) {
#pragma GCC unroll 1
    for (; first + Largest <= count; first += Largest) {
        block(Constant<Largest>{}, first);
    }
    if constexpr (sizeof...(Smaller) > 0) {
        in_blocks<Smaller...>(count, block, first);
    }
}

/// Calls body(first element, count) for each vector's worth; only the last count is below `lanes`.
template <class Body> HEXLOOM_INLINE void for_vectors(uint32_t elements, const Body& body) {
    uint32_t at = 0;
    for (; at + lanes <= elements; at += lanes) {
        body(at, lanes);
    }
    if (elements % lanes != 0) { // in this form the compiler knows that it is no whole vector
        body(at, elements % lanes);
    }
}

/// out[i] = function(in[i]); `out` may be `in`.
template <class Function>
HEXLOOM_INLINE void transform(const float* in, float* out, uint32_t elements,
                              const Function& function) {
    for_vectors(elements, [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
        store(out + at, function(load(in + at, count)), count);
    });
}

/// out[i] = function(left[i], right[i]); `out` may be either.
template <class Function>
HEXLOOM_INLINE void transform(const float* left, const float* right, float* out, uint32_t elements,
                              const Function& function) {
    for_vectors(elements, [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
        store(out + at, function(load(left + at, count), load(right + at, count)), count);
    });
}

HEXLOOM_INLINE void copy_floats(const float* in, float* out, uint32_t elements) {
    transform(in, out, elements, [](F32 x) HEXLOOM_LAMBDA { return x; });
}

HEXLOOM_INLINE void scale_floats(const float* in, float* out, uint32_t elements, F32 factor) {
    transform(in, out, elements, [&](F32 x) HEXLOOM_LAMBDA { return x * factor; });
}

HEXLOOM_INLINE void fill(float* to, uint32_t elements, float value) {
    for_vectors(elements,
                [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA { store(to + at, value, count); });
}

} // namespace hexloom::HEXLOOM_ISA
