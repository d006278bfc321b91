#include "probes.h"

#include "device/exec/stream.h"
#include "device/simd/simd.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

void keep(I32 value) { __asm__ volatile("" : : "m"(value)); }

void read(const uint8_t* data, size_t bytes, size_t streams) {
    I32 sum{};
    const size_t length = bytes / streams;
    for (size_t at = 0; at < length; at += cache_line) {
        for (size_t stream = 0; stream < streams; ++stream) {
            prefetch(data, stream * length + at + bytes_in_flight / streams);
            sum += read_as<I32>(data + stream * length + at);
        }
    }
    keep(sum);
}

/// The quickest form that there is: 4-bit weights, never widened or scaled.
void multiply(uint64_t multiply_adds) {
    using Dot = Isa::Dot<15>;
    constexpr int chains = 12;
    const int8_t four[4] = {1, 2, 3, 4};
    I32 sums[chains] = {};
    U32 weights = U32{} + 0x01020304U;
    for (uint64_t done = 0; done < multiply_adds; done += uint64_t{chains} * vector_bytes) {
        unrolled<chains>([&](int i) HEXLOOM_LAMBDA {
#ifdef __x86_64__
            __asm__ volatile("" : "+v"(weights));
#else
            __asm__ volatile("" : "+w"(weights));
#endif
            sums[i] = Dot::step(sums[i], Dot::weights(weights), Dot::activations(four));
        });
    }
    unrolled<chains>([&](int i) HEXLOOM_LAMBDA { keep(sums[i]); });
}

} // namespace

extern const Probes probes;
const Probes probes{read, multiply};

} // namespace hexloom::HEXLOOM_ISA
