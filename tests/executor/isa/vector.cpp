// HVX's integer instructions. Of two vector operands, the second gives the lower or even lanes of
// a result that combines them.

#include <array>

#include "isa/form.h"

namespace hexloom::executor {
namespace {

template <class T> using Array = std::array<T, vector_bytes / sizeof(T)>;

template <class V> U8 mask(V comparison) { return as<U8>(comparison); }
template <class V> V larger(V a, V b) { return __builtin_elementwise_max(a, b); }
template <class V> V smaller(V a, V b) { return __builtin_elementwise_min(a, b); }
U8 choose(U8 which, U8 yes, U8 no) { return (yes & which) | (no & ~which); }
U8 bytes_of(uint32_t word) { return as<U8>(U32{} + word); }

/// The even and the odd halves of each lane, widened. They have a sign if V does.
template <class V> V odd(V a) { return a >> 4 * sizeof(a[0]); }
template <class V> V even(V a) { return odd<V>(a << 4 * sizeof(a[0])); }
/// The other way.
template <class V> V joined(V odds, V evens) {
    constexpr int half = 4 * sizeof(odds[0]);
    return odds << half | (evens & ((1 << half) - 1));
}
template <class Narrow, class V> V clamped(V a) {
    using Limits = std::numeric_limits<Narrow>;
    return smaller(larger(a, V{} + Limits::min()), V{} + Limits::max());
}

/// Each lane by its own count, which has a sign and one more bit than a shift needs: to the left,
/// or if it is negative to the right.
template <class T> Lanes<T> shifted(const Array<T>& a, const Array<T>& counts, int direction) {
    constexpr int width = 8 * sizeof(T);
    using Word = std::conditional_t<std::is_signed_v<T>, int32_t, uint32_t>;
    return lanewise<T>([&](uint32_t i) -> Word {
        const int count = (((counts[i] & (2 * width - 1)) ^ width) - width) * direction;
        const Word value = a[i];
        const int size = std::min(std::abs(count), 31);
        const int more = std::abs(count) - size;
        return count >= 0 ? static_cast<uint32_t>(value) << size << more : value >> size >> more;
    });
}

/// Lane i of the result is lane from(i) of the two vectors.
template <auto From, class V> V permuted(V low, V high) {
    return [&]<size_t... I>(std::index_sequence<I...>) {
        return __builtin_shufflevector(low, high, From(I)...);
    }(std::make_index_sequence<vector_bytes / sizeof(low[0])>{});
}

template <size_t Run> constexpr size_t even_runs(size_t i) {
    return (i & Run) != 0 ? 128 + i - Run : i;
}
template <size_t Run> constexpr size_t odd_runs(size_t i) {
    return (i & Run) != 0 ? 128 + i : i + Run;
}
template <size_t Run> constexpr size_t neighbour(size_t i) { return i ^ Run; }
constexpr size_t every_other(size_t i) { return 2 * i; }
constexpr size_t halves_in_turn(size_t i) { return i / 2 + i % 2 * 32; }
constexpr size_t evens_then_odds(size_t i) { return i % 32 * 2 + i / 32; }

/// Calls stage(distance) for each power of two below a vector's length.
template <bool Upwards, class Stage> void each_distance(const Stage& stage) {
    [&]<size_t... I>(std::index_sequence<I...>) {
        (stage(std::integral_constant<size_t, 1 << (Upwards ? I : 6 - I)>{}), ...);
    }(std::make_index_sequence<7>{});
}

/// The network of vshuff and vdeal: each bit of `stages` swaps runs of that many bytes.
template <bool Upwards> Pair<U8> transposed(U8 high, U8 low, uint32_t stages) {
    each_distance<Upwards>([&]<size_t Run>(std::integral_constant<size_t, Run>) {
        if ((stages & Run) != 0) {
            const U8 first = low;
            low = permuted<even_runs<Run>>(low, high);
            high = permuted<odd_runs<Run>>(first, high);
        }
    });
    return {low, high};
}

/// The network of vdelta and vrdelta.
template <bool Upwards> U8 routed(U8 a, U8 controls) {
    each_distance<Upwards>([&]<size_t Run>(std::integral_constant<size_t, Run>) {
        a = choose(mask((controls & uint8_t{Run}) != 0), permuted<neighbour<Run>>(a, a), a);
    });
    return a;
}

U8 window(U8 high, U8 low, uint32_t first) {
    const U8 both[2] = {low, high};
    U8 result;
    std::memcpy(&result, reinterpret_cast<const uint8_t*>(both) + first, sizeof result);
    return result;
}

template <class Wide, class Narrow> Pair<Lanes<Wide>> unpacked(const Array<Narrow>& a) {
    return {lanewise<Wide>([&](uint32_t i) { return a[i]; }),
            lanewise<Wide>([&](uint32_t i) { return a[i + a.size() / 2]; })};
}

/// In each word, four bytes times four signed ones.
template <class Pairs> U32 dot_products(Pairs a, I16 b) {
    const auto evens = as<I32>(as<I16>(even(a)) * even(b));
    const auto odds = as<I32>(as<I16>(odd(a)) * odd(b));
    return as<U32>(even(evens) + odd(evens) + even(odds) + odd(odds));
}

I32 fractions_product(I32 a, I32 b) {
    const auto product = [](I32 x, I32 y) { return clamped<int16_t>((x * y + 0x4000) >> 15); };
    return joined(product(odd(a), odd(b)), product(even(a), even(b)));
}

I32 add_pair_products(const Array<int32_t>& sums, const Array<int16_t>& a, I16 b) {
    return lanewise<int32_t>([&](uint32_t i) {
        return saturated<int32_t>(int64_t{sums[i]} + a[2 * i] * b[2 * i] +
                                  a[2 * i + 1] * b[2 * i + 1]);
    });
}

/// The entries whose numbers begin with `part` lie in the even or odd lanes of the table.
U8 look_up_bytes(const Array<uint8_t>& keys, const Array<uint8_t>& table, uint32_t part) {
    return lanewise<uint8_t>([&](uint32_t i) {
        return keys[i] >> 5 == (part & 7) ? table[keys[i] % 64 * 2 + (part >> 1 & 1)] : 0;
    });
}

Pair<U16> look_up_halves(const Array<uint8_t>& keys, const Array<uint16_t>& table, uint32_t part) {
    const auto side = [&](uint32_t first) {
        return lanewise<uint16_t>([&](uint32_t i) {
            const uint8_t key = keys[2 * i + first];
            return key >> 4 == (part & 15) ? table[key % 32 * 2 + (part >> 1 & 1)] : 0;
        });
    };
    return {side(0), side(1)};
}

/// Shifts each word down into a pair of words, whose other bits come from the old low one.
Pair<U32> shifted_into(Pair<U32> old, const Array<uint32_t>& a, const Array<uint32_t>& counts) {
    Pair<U32> result{};
    for (uint32_t i = 0; i < a.size(); ++i) {
        const int count = static_cast<int>(counts[i] & 0x3F) - static_cast<int>(counts[i] & 0x40);
        const auto word = static_cast<int64_t>(uint64_t{a[i]} << 32);
        const uint64_t kept = old.low[i] * 0x1'0000'0001U;
        const uint64_t below = UINT32_MAX;
        const uint64_t both = count == -64 ? 0
                              : count < 0  ? word << -count | (kept & below << -count)
                                           : word >> count | (kept & below >> count);
        result.low[i] = static_cast<uint32_t>(both);
        result.high[i] = both >> 32;
    }
    return result;
}

template <class T> Lanes<T> leading_zeros(const Array<T>& a) {
    return lanewise<T>([&](uint32_t i) { return std::countl_zero(a[i]); });
}

U8 first_bytes(uint32_t count) {
    return lanewise<uint8_t>([&](uint32_t i) { return i < count ? 0xFF : 0; });
}

using Bytes = const Array<uint8_t>&;
using Halves = const Array<int16_t>&;
using Words = const Array<int32_t>&;
using UnsignedHalves = const Array<uint16_t>&;
using UnsignedWords = const Array<uint32_t>&;

Forms logic_forms() {
    return {
        {"V=V", [](U8 a) { return a; }},
        {"W=vcombine(V,V)", [](U8 high, U8 low) { return Pair<U8>{low, high}; }},
        {"V=vsplat(R)", [](uint32_t a) { return U32{} + a; }},
        {"V.h=vsplat(R)", [](uint32_t a) { return U16{} + static_cast<uint16_t>(a); }},
        {"V.b=vsplat(R)", [](uint32_t a) { return U8{} + static_cast<uint8_t>(a); }},
        {"R=vextract(V,R)", [](UnsignedWords a, uint32_t byte) { return a[byte % 128 / 4]; }},
        {"V=vand(V,V)", [](U8 a, U8 b) { return a & b; }},
        {"V=vor(V,V)", [](U8 a, U8 b) { return a | b; }},
        {"V=vxor(V,V)", [](U8 a, U8 b) { return a ^ b; }},
        {"V=vnot(V)", [](U8 a) { return ~a; }},
        {"V=vand(Q,V)", [](U8 which, U8 a) { return which & a; }},
        {"V=vand(Q,R)", [](U8 which, uint32_t a) { return which & bytes_of(a); }},
        {"V=vmux(Q,V,V)", [](U8 which, U8 a, U8 b) { return choose(which, a, b); }},
        {"Q=vand(V,R)", [](U8 a, uint32_t b) { return mask((a & bytes_of(b)) != 0); }},
        {"Q=and(Q,Q)", [](U8 a, U8 b) { return a & b; }},
        {"Q=or(Q,Q)", [](U8 a, U8 b) { return a | b; }},
        {"Q=xor(Q,Q)", [](U8 a, U8 b) { return a ^ b; }},
        {"Q=not(Q)", [](U8 a) { return ~a; }},
        {"Q=!(Q)", [](U8 a) { return ~a; }},
        {"Q=vsetq(R)", [](uint32_t count) { return first_bytes(count % 128); }},
        {"Q=vsetq2(R)", [](uint32_t count) { return first_bytes((count - 1) % 128 + 1); }},
        {"Q=vcmp.eq(V.b,V.b)", [](U8 a, U8 b) { return mask(a == b); }},
        {"Q=vcmp.eq(V.h,V.h)", [](U16 a, U16 b) { return mask(a == b); }},
        {"Q=vcmp.eq(V.w,V.w)", [](U32 a, U32 b) { return mask(a == b); }},
        {"Q=vcmp.gt(V.b,V.b)", [](I8 a, I8 b) { return mask(a > b); }},
        {"Q=vcmp.gt(V.h,V.h)", [](I16 a, I16 b) { return mask(a > b); }},
        {"Q=vcmp.gt(V.w,V.w)", [](I32 a, I32 b) { return mask(a > b); }},
        {"Q=vcmp.gt(V.ub,V.ub)", [](U8 a, U8 b) { return mask(a > b); }},
        {"Q=vcmp.gt(V.uh,V.uh)", [](U16 a, U16 b) { return mask(a > b); }},
        {"Q=vcmp.gt(V.uw,V.uw)", [](U32 a, U32 b) { return mask(a > b); }},
    };
}

Forms arithmetic_forms() {
    return {
        {"V.b=vadd(V.b,V.b)", [](U8 a, U8 b) { return a + b; }},
        {"V.h=vadd(V.h,V.h)", [](U16 a, U16 b) { return a + b; }},
        {"V.w=vadd(V.w,V.w)", [](U32 a, U32 b) { return a + b; }},
        {"V.b=vsub(V.b,V.b)", [](U8 a, U8 b) { return a - b; }},
        {"V.h=vsub(V.h,V.h)", [](U16 a, U16 b) { return a - b; }},
        {"V.w=vsub(V.w,V.w)", [](U32 a, U32 b) { return a - b; }},
        {"V.h=vadd(V.h,V.h):sat", [](I16 a, I16 b) { return __builtin_elementwise_add_sat(a, b); }},
        {"V.h=vsub(V.h,V.h):sat", [](I16 a, I16 b) { return __builtin_elementwise_sub_sat(a, b); }},
        {"V.h=vavg(V.h,V.h)", [](I16 a, I16 b) { return (a >> 1) + (b >> 1) + (a & b & 1); }},
        {"V.h=vnavg(V.h,V.h)", [](I16 a, I16 b) { return (a >> 1) - (b >> 1) - (~a & b & 1); }},
        {"V.uh=vsub(V.uh,V.uh):sat", [](U16 a, U16 b) { return larger(a, b) - b; }},
        {"V.uw=vsub(V.uw,V.uw):sat", [](U32 a, U32 b) { return larger(a, b) - b; }},
        {"V.h=vabs(V.h)", [](I16 a) { return __builtin_elementwise_abs(a); }},
        {"V.w=vabs(V.w)", [](I32 a) { return __builtin_elementwise_abs(a); }},
        {"V.h=vmax(V.h,V.h)", [](I16 a, I16 b) { return larger(a, b); }},
        {"V.w=vmax(V.w,V.w)", [](I32 a, I32 b) { return larger(a, b); }},
        {"V.ub=vmax(V.ub,V.ub)", [](U8 a, U8 b) { return larger(a, b); }},
        {"V.uh=vmax(V.uh,V.uh)", [](U16 a, U16 b) { return larger(a, b); }},
        {"V.h=vmin(V.h,V.h)", [](I16 a, I16 b) { return smaller(a, b); }},
        {"V.w=vmin(V.w,V.w)", [](I32 a, I32 b) { return smaller(a, b); }},
        {"V.ub=vmin(V.ub,V.ub)", [](U8 a, U8 b) { return smaller(a, b); }},
        {"V.uh=vmin(V.uh,V.uh)", [](U16 a, U16 b) { return smaller(a, b); }},
        {"V.uh=vcl0(V.uh)", [](UnsignedHalves a) { return leading_zeros(a); }},
        {"V.uw=vcl0(V.uw)", [](UnsignedWords a) { return leading_zeros(a); }},
        {"V.h=vpopcount(V.h)",
         [](UnsignedHalves a) {
             return lanewise<uint16_t>([&](uint32_t i) { return std::popcount(a[i]); });
         }},

        {"V.h=vasl(V.h,R)", [](U16 a, uint32_t count) { return a << count % 16; }},
        {"V.h=vasr(V.h,R)", [](I16 a, uint32_t count) { return a >> count % 16; }},
        {"V.ub=vlsr(V.ub,R)",
         [](U8 a, uint32_t count) { return a >> static_cast<uint8_t>(count % 8); }},
        {"V.uh=vlsr(V.uh,R)", [](U16 a, uint32_t count) { return a >> count % 16; }},
        {"V.w=vasl(V.w,R)", [](U32 a, uint32_t count) { return a << count % 32; }},
        {"V.w=vasr(V.w,R)", [](I32 a, uint32_t count) { return a >> count % 32; }},
        {"V.uw=vlsr(V.uw,R)", [](U32 a, uint32_t count) { return a >> count % 32; }},
        {"V.h=vasl(V.h,V.h)", [](Halves a, Halves counts) { return shifted(a, counts, 1); }},
        {"V.h=vasr(V.h,V.h)", [](Halves a, Halves counts) { return shifted(a, counts, -1); }},
        {"V.h=vlsr(V.h,V.h)", [](UnsignedHalves a, UnsignedHalves b) { return shifted(a, b, -1); }},
        {"V.w=vasl(V.w,V.w)", [](Words a, Words counts) { return shifted(a, counts, 1); }},
        {"V.w=vasr(V.w,V.w)", [](Words a, Words counts) { return shifted(a, counts, -1); }},
        {"V.w=vlsr(V.w,V.w)", [](UnsignedWords a, UnsignedWords b) { return shifted(a, b, -1); }},
        {"W.w=vasrinto(V.w,V.w)",
         [](Pair<U32> old, UnsignedWords a, UnsignedWords b) { return shifted_into(old, a, b); }},
        {"V.h=vasr(V.w,V.w,R):rnd:sat",
         [](I32 a, I32 b, uint32_t count) {
             const auto narrow = [shift = count % 16](I32 x) {
                 return clamped<int16_t>(shift == 0 ? x : (x >> shift) + (x >> (shift - 1) & 1));
             };
             return joined(narrow(a), narrow(b));
         }},
        {"V.b=vround(V.h,V.h):sat",
         [](I16 a, I16 b) {
             const auto narrow = [](I16 x) { return clamped<int8_t>((x >> 8) + (x >> 7 & 1)); };
             return joined(narrow(a), narrow(b));
         }},

        {"V.h=vmpyi(V.h,V.h)", [](U16 a, U16 b) { return a * b; }},
        {"V.h=vmpy(V.h,V.h):<<1:rnd:sat", [](I32 a, I32 b) { return fractions_product(a, b); }},
        {"V.h=vmpy(V.h,R.h):<<1:rnd:sat",
         [](I32 a, uint32_t pair) { return fractions_product(a, as<I32>(bytes_of(pair))); }},
        {"V.w=vmpyie(V.w,V.uh)", [](U32 a, U32 b) { return a * even(b); }},
        {"V.w=vmpyie(V.w,V.h)", [](U32 a, I32 b) { return a * as<U32>(even(b)); }},
        {"V.w=vmpyio(V.w,V.h)", [](U32 a, I32 b) { return a * as<U32>(odd(b)); }},
        {"V.w=vmpyieo(V.h,V.h)", [](U32 a, U32 b) { return a * odd(b) << 16; }},
        {"V.w=vrmpy(V.ub,V.b)", [](U16 a, I16 b) { return dot_products(a, b); }},
        {"V.w=vrmpy(V.b,V.b)", [](I16 a, I16 b) { return dot_products(a, b); }},
        {"V.w=vrmpy(V.ub,R.b)",
         [](U16 a, uint32_t b) { return dot_products(a, as<I16>(bytes_of(b))); }},
        {"V.w=vdmpy(V.h,R.h):sat",
         [](Halves a, uint32_t pair) { return add_pair_products({}, a, as<I16>(bytes_of(pair))); }},
        {"V.w+=vdmpy(V.h,R.h):sat",
         [](Words sums, Halves a, uint32_t pair) {
             return add_pair_products(sums, a, as<I16>(bytes_of(pair)));
         }},
        {"V.w=vdmpy(V.h,V.h):sat", [](Halves a, I16 b) { return add_pair_products({}, a, b); }},
    };
}

Forms permutation_forms() {
    return {
        {"V.b=vpacke(V.h,V.h)", [](U8 a, U8 b) { return permuted<every_other>(b, a); }},
        {"V.h=vpacke(V.w,V.w)", [](U16 a, U16 b) { return permuted<every_other>(b, a); }},
        {"V.b=vshuffe(V.b,V.b)", [](U16 a, U16 b) { return joined(a, b); }},
        {"V.b=vshuffo(V.b,V.b)", [](U16 a, U16 b) { return joined(odd(a), odd(b)); }},
        {"V.h=vshuffe(V.h,V.h)", [](U32 a, U32 b) { return joined(a, b); }},
        {"V.h=vshuffo(V.h,V.h)", [](U32 a, U32 b) { return joined(odd(a), odd(b)); }},
        {"V.h=vshuff(V.h)", [](U16 a) { return permuted<halves_in_turn>(a, a); }},
        {"V.h=vdeal(V.h)", [](U16 a) { return permuted<evens_then_odds>(a, a); }},
        {"W=vshuff(V,V,R)", [](U8 a, U8 b, uint32_t runs) { return transposed<true>(a, b, runs); }},
        {"W=vdeal(V,V,R)", [](U8 a, U8 b, uint32_t runs) { return transposed<false>(a, b, runs); }},
        {"V=vdelta(V,V)", [](U8 a, U8 controls) { return routed<false>(a, controls); }},
        {"V=vrdelta(V,V)", [](U8 a, U8 controls) { return routed<true>(a, controls); }},
        {"V=valign(V,V,R)", [](U8 a, U8 b, uint32_t by) { return window(a, b, by % 128); }},
        {"V=vlalign(V,V,R)", [](U8 a, U8 b, uint32_t by) { return window(a, b, 128 - by % 128); }},
        {"V=vror(V,R)", [](U8 a, uint32_t by) { return window(a, a, by % 128); }},
        {"W.h=vsxt(V.b)", [](I16 a) { return Pair<I16>{even(a), odd(a)}; }},
        {"W.uh=vunpack(V.ub)", [](Bytes a) { return unpacked<uint16_t, uint8_t>(a); }},
        {"W.uw=vunpack(V.uh)", [](UnsignedHalves a) { return unpacked<uint32_t, uint16_t>(a); }},
        {"W.w=vunpack(V.h)", [](Halves a) { return unpacked<int32_t, int16_t>(a); }},
        {"V.b=vlut32(V.b,V.b,R)",
         [](Bytes keys, Bytes table, uint32_t part) { return look_up_bytes(keys, table, part); }},
        {"V.b|=vlut32(V.b,V.b,R)",
         [](U8 old, Bytes keys, Bytes table, uint32_t part) {
             return old | look_up_bytes(keys, table, part);
         }},
        {"V.b=vlut32(V.b,V.b,R):nomatch",
         [](U8 keys, Bytes table, uint32_t part) {
             const U8 matching = (keys & 31) | static_cast<uint8_t>(part << 5);
             return look_up_bytes(as<Array<uint8_t>>(matching), table, part);
         }},
        {"W.h=vlut16(V.b,V.h,R)", [](Bytes keys, UnsignedHalves table,
                                     uint32_t part) { return look_up_halves(keys, table, part); }},
        {"W.h=vlut16(V.b,V.h,R):nomatch",
         [](U8 keys, UnsignedHalves table, uint32_t part) {
             const U8 matching = (keys & 15) | static_cast<uint8_t>(part << 4);
             return look_up_halves(as<Array<uint8_t>>(matching), table, part);
         }},
        {"W.h|=vlut16(V.b,V.h,R)",
         [](Pair<U16> old, Bytes keys, UnsignedHalves table, uint32_t part) {
             const Pair<U16> found = look_up_halves(keys, table, part);
             return Pair<U16>{old.low | found.low, old.high | found.high};
         }},
    };
}

} // namespace

Forms vector_forms() {
    Forms all;
    for (const Forms& part : {logic_forms(), arithmetic_forms(), permutation_forms()}) {
        all.insert(all.end(), part.begin(), part.end());
    }
    return all;
}

} // namespace hexloom::executor
