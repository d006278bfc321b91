// The scalar unit's integer instructions. The translator takes compound ones apart, so that
// `r0 += asl(r1,#2)` needs only `asl` and `add`.

#include "isa/form.h"

namespace hexloom::executor {
namespace {

using u32 = uint32_t;
using i32 = int32_t;
using u64 = uint64_t;
using i64 = int64_t;

/// A count has seven bits and a sign.
int shift_count(u32 count) { return static_cast<int8_t>(count << 1) >> 1; }

/// To the left, or for a negative count to the right, arithmetically if T has a sign.
template <class T> T shifted(T value, int count) {
    return static_cast<T>(count >= 0 ? static_cast<unsigned __int128>(value) << count
                                     : static_cast<__int128>(value) >> -count);
}

u64 low_mask(u32 width) { return (u64{1} << width) - 1; }
u32 bit(u32 number) { return shifted(1U, shift_count(number)); }

/// Four signed bytes times four unsigned ones, added to each of two words.
u64 add_byte_products(u64 old, u64 a, u64 b) {
    auto sums = as<Pair<u32>>(old);
    for (int i = 0; i < 8; ++i) {
        (i < 4 ? sums.low : sums.high) +=
            static_cast<int8_t>(a >> 8 * i) * static_cast<uint8_t>(b >> 8 * i);
    }
    return as<u64>(sums);
}

} // namespace

Forms scalar_forms() {
    return {
        {"R=R", [](u32 a) { return a; }},
        {"R=P", [](u32 a) { return a; }},
        {"P=R", [](u32 a) { return a & 0xFF; }},
        {"R=add(R,R)", [](u32 a, u32 b) { return a + b; }},
        {"R=sub(R,R)", [](u32 a, u32 b) { return a - b; }},
        {"R=and(R,R)", [](u32 a, u32 b) { return a & b; }},
        {"R=or(R,R)", [](u32 a, u32 b) { return a | b; }},
        {"R=xor(R,R)", [](u32 a, u32 b) { return a ^ b; }},
        {"R=+(R)", [](u32 a) { return a; }},
        {"R=-(R)", [](u32 a) { return -a; }},
        {"R=~(R)", [](u32 a) { return ~a; }},
        {"R=!(R)", [](u32 a) -> u32 { return a == 0; }},
        {"R=abs(R)", [](u32 a) { return static_cast<i32>(a) < 0 ? -a : a; }},
        {"R=max(R,R)", [](i32 a, i32 b) { return std::max(a, b); }},
        {"R=min(R,R)", [](i32 a, i32 b) { return std::min(a, b); }},
        {"R=maxu(R,R)", [](u32 a, u32 b) { return std::max(a, b); }},
        {"R=minu(R,R)", [](u32 a, u32 b) { return std::min(a, b); }},
        {"R=mux(P,R,R)", [](bool which, u32 a, u32 b) { return which ? a : b; }},
        {"R=cmp.eq(R,R)", [](u32 a, u32 b) -> u32 { return a == b; }},
        {"R=mpyi(R,R)", [](u32 a, u32 b) { return a * b; }},
        {"R=mpyu(R,R)", [](u32 a, u32 b) -> u32 { return u64{a} * b >> 32; }},
        {"R=mpy(R,R)", [](i32 a, i32 b) -> i32 { return i64{a} * b >> 32; }},

        {"R=asl(R,R)", [](i32 a, u32 b) { return shifted(a, shift_count(b)); }},
        {"R=asr(R,R)", [](i32 a, u32 b) { return shifted(a, -shift_count(b)); }},
        {"R=lsl(R,R)", [](u32 a, u32 b) { return shifted(a, shift_count(b)); }},
        {"R=lsr(R,R)", [](u32 a, u32 b) { return shifted(a, -shift_count(b)); }},
        {"R=rol(R,R)", [](u32 a, i32 b) { return std::rotl(a, b); }},
        {"R=addasl(R,R,R)", [](u32 a, u32 b, u32 count) { return a + (b << count); }},
        {"R=aslh(R)", [](u32 a) { return a << 16; }},
        {"R=asrh(R)", [](i32 a) { return a >> 16; }},
        {"R=sxtb(R)", [](u32 a) -> i32 { return static_cast<i32>(a << 24) >> 24; }},
        {"R=sxth(R)", [](u32 a) -> i32 { return static_cast<int16_t>(a); }},
        {"R=zxtb(R)", [](u32 a) { return a & 0xFF; }},
        {"R=zxth(R)", [](u32 a) { return a & 0xFFFF; }},
        {"R=combine(R.h,R.h)", [](u32 a, u32 b) { return (a & 0xFFFF0000) | b >> 16; }},
        {"R=combine(R.h,R.l)", [](u32 a, u32 b) { return (a & 0xFFFF0000) | (b & 0xFFFF); }},
        {"R=combine(R.l,R.h)", [](u32 a, u32 b) { return a << 16 | b >> 16; }},
        {"R=combine(R.l,R.l)", [](u32 a, u32 b) { return a << 16 | (b & 0xFFFF); }},
        {"R=vsplatb(R)", [](u32 a) { return (a & 0xFF) * 0x01010101U; }},

        {"R=cl0(R)", [](u32 a) { return std::countl_zero(a); }},
        {"R=ct0(R)", [](u32 a) { return std::countr_zero(a); }},
        {"R=cl0(D)", [](u64 a) { return std::countl_zero(a); }},
        {"R=ct0(D)", [](u64 a) { return std::countr_zero(a); }},
        {"R=popcount(D)", [](u64 a) { return std::popcount(a); }},
        {"R=setbit(R,R)", [](u32 a, u32 b) { return a | bit(b); }},
        {"R=clrbit(R,R)", [](u32 a, u32 b) { return a & ~bit(b); }},
        {"R=togglebit(R,R)", [](u32 a, u32 b) { return a ^ bit(b); }},
        {"R=extractu(R,R,R)",
         [](u32 a, u32 width, u32 at) -> u32 { return a >> at & low_mask(width); }},
        {"R=extract(R,R,R)",
         [](u32 a, u32 width, u32 at) -> i32 {
             return width == 0 ? 0 : static_cast<i32>(a >> at << (32 - width)) >> (32 - width);
         }},
        {"R=insert(R,R,R)",
         [](u32 old, u32 a, u32 width, u32 at) -> u32 {
             return (old & ~(low_mask(width) << at)) | (a & low_mask(width)) << at;
         }},

        {"D=combine(R,R)", [](u32 high, u32 low) { return u64{high} << 32 | low; }},
        {"D=sxtw(R)", [](i32 a) { return i64{a}; }},
        {"D=add(D,D)", [](u64 a, u64 b) { return a + b; }},
        {"D=add(D,D):raw:lo", [](u64 a, u64 b) { return static_cast<i32>(a) + b; }},
        {"D=add(D,D):raw:hi", [](i64 a, u64 b) { return (a >> 32) + b; }},
        {"D=add(D,D,P):carry", [](u64 a, u64 b, bool carry) { return a + b + carry; }},
        {"P=add(D,D,P):carry",
         [](u64 a, u64 b, bool carry) { return a + b < a || a + b + carry < a + b; }},
        {"D=sub(D,D)", [](u64 a, u64 b) { return a - b; }},
        {"D=neg(D)", [](u64 a) { return -a; }},
        {"D=not(D)", [](u64 a) { return ~a; }},
        {"D=and(D,D)", [](u64 a, u64 b) { return a & b; }},
        {"D=or(D,D)", [](u64 a, u64 b) { return a | b; }},
        {"D=xor(D,D)", [](u64 a, u64 b) { return a ^ b; }},
        {"D=max(D,D)", [](i64 a, i64 b) { return std::max(a, b); }},
        {"D=min(D,D)", [](i64 a, i64 b) { return std::min(a, b); }},
        {"D=maxu(D,D)", [](u64 a, u64 b) { return std::max(a, b); }},
        {"D=minu(D,D)", [](u64 a, u64 b) { return std::min(a, b); }},
        {"D=asl(D,R)", [](i64 a, u32 b) { return shifted(a, shift_count(b)); }},
        {"D=asr(D,R)", [](i64 a, u32 b) { return shifted(a, -shift_count(b)); }},
        {"D=lsr(D,R)", [](u64 a, u32 b) { return shifted(a, -shift_count(b)); }},
        {"D=extractu(D,R,R)", [](u64 a, u32 width, u32 at) { return a >> at & low_mask(width); }},
        {"D=mpyu(R,R)", [](u32 a, u32 b) { return u64{a} * b; }},
        {"D=mpy(R,R)", [](i32 a, i32 b) { return i64{a} * b; }},
        {"D=bitsplit(R,R)",
         [](u32 a, u32 at) { return u64{a >> at % 32} << 32 | (a & low_mask(at % 32)); }},
        {"D=vsplatb(R)", [](u32 a) -> u64 { return (a & 0xFF) * 0x0101010101010101U; }},
        {"D=vrmpybsu(D,D)", [](u64 a, u64 b) { return add_byte_products(0, a, b); }},
        {"D+=vrmpybsu(D,D)", [](u64 old, u64 a, u64 b) { return add_byte_products(old, a, b); }},

        {"P=cmp.eq(R,R)", [](u32 a, u32 b) { return a == b; }},
        {"P=cmp.gt(R,R)", [](i32 a, i32 b) { return a > b; }},
        {"P=cmp.gtu(R,R)", [](u32 a, u32 b) { return a > b; }},
        {"P=cmp.eq(D,D)", [](u64 a, u64 b) { return a == b; }},
        {"P=cmp.gt(D,D)", [](i64 a, i64 b) { return a > b; }},
        {"P=cmp.gtu(D,D)", [](u64 a, u64 b) { return a > b; }},
        {"P=cmpb.eq(R,R)", [](u32 a, u32 b) { return (a & 0xFF) == (b & 0xFF); }},
        {"P=cmpb.gtu(R,R)", [](u32 a, u32 b) { return (a & 0xFF) > (b & 0xFF); }},
        {"P=cmph.eq(R,R)", [](u32 a, u32 b) { return (a & 0xFFFF) == (b & 0xFFFF); }},
        {"P=cmph.gtu(R,R)", [](u32 a, u32 b) { return (a & 0xFFFF) > (b & 0xFFFF); }},
        {"P=tstbit(R,R)", [](u32 a, u32 b) { return (a & bit(b)) != 0; }},
        {"P=bitsclr(R,R)", [](u32 a, u32 b) { return (a & b) == 0; }},
        {"P=bitsset(R,R)", [](u32 a, u32 b) { return (a & b) == b; }},
        {"P=and(P,P)", [](u32 a, u32 b) { return a & b; }},
        {"P=or(P,P)", [](u32 a, u32 b) { return a | b; }},
        {"P=xor(P,P)", [](u32 a, u32 b) { return a ^ b; }},
        {"P=not(P)", [](u32 a) { return a ^ 0xFF; }},
        {"P=!(P)", [](u32 a) { return a ^ 0xFF; }},
    };
}

} // namespace hexloom::executor
