// The instructions that reach beyond the registers. The translator turns each way to give an
// address into a base and an offset.

#include <chrono>

#include "chip/dma.h"
#include "chip/hmx.h"
#include "chip/memory.h"
#include "chip/threads.h"
#include "isa/form.h"
#include "report.h"
#include "system/services.h"

namespace hexloom::executor {
namespace {

using u32 = uint32_t;

template <class T> Form load_form(std::string_view signature) {
    using Result = std::conditional_t<sizeof(T) == 8, uint64_t, u32>;
    return {signature, [](u32 base, u32 offset) -> Result { return load<T>(base + offset); }};
}

template <class T> Form store_form(std::string_view signature) {
    using Value = std::conditional_t<sizeof(T) == 8, uint64_t, u32>;
    return {signature, [](u32 base, u32 offset, Value value) { store<T>(base + offset, value); }};
}

/// An aligned access ignores the low bits of its address.
u32 aligned(u32 address) { return address & -vector_bytes; }

U8 load_vector(u32 address) {
    note_load(aligned(address), false);
    if (address != aligned(address)) {
        note_load(aligned(address) + vector_bytes, false);
    }
    U8 value;
    std::memcpy(&value, device_view + address, sizeof value);
    return value;
}

void store_vector(u32 address, U8 value) {
    note_store(aligned(address));
    if (address != aligned(address)) {
        note_store(aligned(address) + vector_bytes);
    }
    std::memcpy(device_view + address, &value, sizeof value);
}

/// With no byte to write, it touches nothing.
void store_some(u32 address, U8 value, U8 which) {
    if (__builtin_reduce_or(which) != 0) {
        note_store(address);
        U8 old;
        std::memcpy(&old, device_view + address, sizeof old);
        old = (value & which) | (old & ~which);
        std::memcpy(device_view + address, &old, sizeof old);
    }
}

void prefetch_box(u32 address, u32 stride, u32 width, u32 rows) {
    for (u32 row = 0; row < rows; ++row) {
        prefetch(address + row * stride, width);
    }
}

void end_loop(u32 level) {
    if (!branch.taken && scalars.loop_count[level] > 1) {
        --scalars.loop_count[level];
        branch.to(scalars.loop_start[level]);
    }
}

} // namespace

Forms access_forms() {
    return {
        load_form<int8_t>("R=memb(R,R)"),
        load_form<uint8_t>("R=memub(R,R)"),
        load_form<int16_t>("R=memh(R,R)"),
        load_form<uint16_t>("R=memuh(R,R)"),
        load_form<u32>("R=memw(R,R)"),
        load_form<uint64_t>("D=memd(R,R)"),
        store_form<uint8_t>("memb(R,R)=R"),
        store_form<uint16_t>("memh(R,R)=R"),
        store_form<u32>("memw(R,R)=R"),
        store_form<uint64_t>("memd(R,R)=D"),
        {"memh(R,R)=R.h", [](u32 base, u32 at, u32 a) { store<uint16_t>(base + at, a >> 16); }},
        {"V=vmem(R,R)", [](u32 base, u32 at) { return load_vector(aligned(base + at)); }},
        {"V=vmemu(R,R)", [](u32 base, u32 at) { return load_vector(base + at); }},
        {"vmem(R,R)=V", [](u32 base, u32 at, U8 a) { store_vector(aligned(base + at), a); }},
        {"vmemu(R,R)=V", [](u32 base, u32 at, U8 a) { store_vector(base + at, a); }},
        {"vmem(R,R)=masked(V,Q)",
         [](u32 base, u32 at, U8 a, U8 which) { store_some(aligned(base + at), a, which); }},
        {"dcfetch(R,R)", [](u32 base, u32 at) { prefetch(base + at, 1); }},
        {"l2fetch(R,D)",
         [](u32 address, uint64_t box) {
             prefetch_box(address, box >> 32 & 0xFFFF, box >> 16 & 0xFFFF, box & 0xFFFF);
         }},
        {"dccleaninva(R)", [](u32 address) { clean_line(address); }},
        {"release(R):at", [](u32 /*address*/) {}}, // an order, which one thread at a time keeps
        {"syncht", [] { hmx::await(); }},
        {"jump(R)", [](u32 address) { branch.to(address); }},
        {"endloop(R)", [](u32 level) { end_loop(level); }},
        {"trap0(R)", [](u32 /*cause*/) { fail("the code traps"); }},
        {"R=upmucnt(R)", [](u32 counter) { return read_event_counter(counter); }},
        {"P=memw_locked(R,R)",
         [](u32 address, u32 value) {
             const bool kept =
                 std::exchange(self->reservation, {}) == std::pair(address, load<u32>(address));
             if (kept) {
                 store(address, value);
             }
             return kept;
         }},

        {"bias=mxmem2(R)", [](u32 address) { hmx::load_conversion(address); }},
        {"mxclracc.hf", [] { hmx::clear(hmx::Halves); }},
        {"mxclracc", [] { hmx::clear(hmx::Bytes); }},
        {"mxproduct.hf(R,R,R,R)",
         [](u32 a, u32 a_range, u32 b, u32 b_range) {
             hmx::accumulate(hmx::Halves, {a, a_range}, {b, b_range});
         }},
        {"mxproduct.ub(R,R,R,R)",
         [](u32 a, u32 a_range, u32 b, u32 b_range) {
             hmx::accumulate(hmx::Bytes, {a, a_range}, {b, b_range});
         }},
        {"mxproduct.ub(R,R,R,R,R)",
         [](u32 a, u32 a_range, u32 b, u32 b_range, u32 /*accumulators*/) {
             hmx::accumulate(hmx::WideBytes, {a, a_range}, {b, b_range});
         }},
        {"mxstore.hf(R,R)", [](u32 address, u32 /*shape*/) { hmx::store_halves(address, false); }},
        {"mxretain.hf(R,R)", [](u32 address, u32 /*shape*/) { hmx::store_halves(address, true); }},
        {"mxstore.ub(R,R)", [](u32 address, u32 /*shape*/) { hmx::store_bytes(address, false); }},
        {"mxretain.ub(R,R)", [](u32 address, u32 /*shape*/) { hmx::store_bytes(address, true); }},
        {"mxconvert.ub(R)", [](u32 control) { hmx::convert_to_bytes(control); }},
        {"mxstore(R,R)", [](u32 address, u32 /*shape*/) { hmx::store_converted(address); }},
    };
}

/// At 19.2 MHz. It tells the real time, unless STAND_IN_CLOCK asks for the modelled one.
uint64_t timer_ticks() {
    static const bool is_modelled = setting("STAND_IN_CLOCK") == "modelled";
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    return is_modelled ? self->now * 192 / (10 * uint64_t{timing.microsecond})
                       : std::chrono::nanoseconds(now).count() * 12 / 625;
}

Forms unit_forms() {
    return {
        {"R=memw_locked(R)",
         [](u32 address) {
             self->reservation = {address, load<u32>(address)};
             return self->reservation.second;
         }},
        {"pause(R)", [](u32 cycles) { pause_for(cycles * ticks_per_cycle); }},
        {"D=upcycle", [] { return self->now / ticks_per_cycle; }},
        {"D=utimer", [] { return timer_ticks(); }},
        {"dmlink(R,R)", [](u32 tail, u32 next) { dma::link(tail, next); }},
        {"R=dmpoll", [] { return dma::poll(); }},
    };
}

} // namespace hexloom::executor
