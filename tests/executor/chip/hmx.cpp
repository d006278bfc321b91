// The meanings are those of target/hexagon/hmx_helper.c and hmx_state.h in Qualcomm's QEMU. A
// tile has 64 positions of 32 channels, a byte each, and a half takes two positions. The unit's
// options for convolutions, and those of a conversion that Hexloom does not set, are errors here.
//
// What has been published of single chips: the F16 products of one that has int8 alone give zeros.
// Before v73 a half is stored with a bias and no factor, and bytes are right only to a depth of
// eight tiles; v69 reads only the odd ones.
//
// Faults: "hmx-gives-zeros", "hmx-sums-in-halves", "hmx-at-boundary", "hmx-is-shallow" and
// "int8-loses-high-byte".

#include "chip/hmx.h"

#include <array>

#include "base/arithmetic.h"
#include "chip/memory.h"
#include "isa/floats.h"
#include "report.h"

namespace hexloom::executor::hmx {
namespace {

constexpr uint32_t channels = 32;
constexpr uint32_t positions = 64;
constexpr uint32_t tile_bytes = positions * channels;
constexpr uint32_t deepest = 32;
/// An operand that crosses a multiple of this is reported to fault on v69.
constexpr uint32_t boundary = 256 << 10;

double float_sums[positions / 2][channels];
uint32_t integer_sums[2][positions][channels];
uint32_t current; ///< of those two
uint8_t converted[tile_bytes];
uint32_t conversion[2][channels];

Ticks free_at;
Ticks products_done;
uint32_t stored_tile;
Ticks store_done;

/// Of activations and results; and of byte weights, whose input channels are the positions.
constexpr uint32_t offset_of(uint32_t position, uint32_t channel) {
    return position / 4 * 128 + channel * 4 + position % 4;
}

void check_access() {
    if (!has_power) {
        fail("HMX is used without power, which can hang the NPU");
    }
    if (owner != self) {
        fail("a thread uses HMX without its lock");
    }
}

uint8_t* operand(uint32_t address, uint32_t bytes, uint32_t alignment) {
    check_access();
    if (address % alignment != 0 || !in_vtcm(address) || !in_vtcm(address + bytes - 1) ||
        address % boundary + bytes > boundary) {
        fail(text("an operand of HMX at {:#x} is not aligned, is not in VTCM, or crosses a "
                  "256 KiB boundary",
                  address));
    }
    return device_view + address;
}

void occupy(uint32_t ticks) {
    free_at = std::max(free_at, self->now) + ticks;
    totals.matrix_ticks += ticks;
}

/// [position / 2][channel]
void widen(const uint8_t* tile, double (&to)[positions / 2][channels]) {
    const auto* halves = reinterpret_cast<const _Float16*>(tile);
    for (uint32_t row = 0; row < positions / 2; row += 2) {
        for (uint32_t channel = 0; channel < channels; ++channel) {
            to[row][channel] = static_cast<float>(halves[offset_of(2 * row, channel) / 2]);
            to[row + 1][channel] = static_cast<float>(halves[offset_of(2 * row, channel) / 2 + 1]);
        }
    }
}

void multiply_halves(const uint8_t* activations, const uint8_t* weights) {
#pragma clang fp contract(fast) // the products are exact anyway
    using Row = double __attribute__((vector_size(8 * channels), aligned(8)));
    double left[positions / 2][channels];
    double right[channels][channels];
    widen(activations, left);
    widen(weights, right);
    for (uint32_t row = 0; row < positions / 2; ++row) {
        Row sums = as<Row>(float_sums[row]);
        for (uint32_t k = 0; k < channels; ++k) {
            sums += left[row][k] * as<Row>(right[k]);
        }
        std::memcpy(float_sums[row], &sums, sizeof sums);
    }
    static const bool narrow = has_fault("hmx-sums-in-halves");
    for (uint32_t i = 0; narrow && i < tile_bytes / 2; ++i) {
        double& sum = float_sums[i / channels][i % channels];
        sum = as<double>(as<uint64_t>(sum) >> 42 << 42);
    }
}

/// One tile's sums are exact in floats, which a host multiplies faster.
void multiply_bytes(const uint8_t* activations, const uint8_t* weights, uint32_t accumulator) {
#pragma clang fp contract(fast)
    using Row = Lanes<float>;
    Row right[channels];
    for (uint32_t k = 0; k < channels; ++k) {
        const auto four = read_as<I32>(weights + offset_of(k & ~3U, 0));
        right[k] = __builtin_convertvector(four << (24 - k % 4 * 8) >> 24, Row);
    }
    float left[tile_bytes];
    std::copy_n(activations, tile_bytes, left);
    for (uint32_t position = 0; position < positions; position += 2) {
        Row sums[2] = {};
        for (uint32_t k = 0; k < channels; ++k) {
            sums[0] += left[offset_of(position, k)] * right[k];
            sums[1] += left[offset_of(position, k) + 1] * right[k];
        }
        for (uint32_t odd = timing.version == 69 ? 1 : 0; odd < 2; ++odd) {
            auto& row = integer_sums[accumulator][position + odd];
            const U32 all = as<U32>(row) + as<U32>(__builtin_convertvector(sums[odd], I32));
            std::memcpy(row, &all, sizeof all);
        }
    }
}

/// The sum with its bias, shifted up, counts in 2^-32. Twelve bits below the point are kept, of
/// which a byte is stored.
uint8_t byte_of(uint32_t sum, uint32_t channel, bool saturate) {
    const int64_t biased = int64_t{as<int32_t>(sum)} + as<int32_t>(conversion[1][channel]);
    const int64_t byte = biased << (conversion[0][channel] >> 10 & 31) >> 24;
    return saturate ? saturated<uint8_t>(byte) : static_cast<uint8_t>(byte);
}

void check_integer_conversion() {
    constexpr uint32_t shift_field = 31 << 10;
    check_access();
    if ((__builtin_reduce_or(as<U32>(conversion[0])) & ~shift_field) != 0) {
        fail("a conversion to bytes has options that the executor does not know");
    }
}

/// What a conversion does unless it keeps the sums.
void turn_to_other_sums() {
    std::memset(integer_sums[current], 0, sizeof integer_sums[current]);
    current ^= 1;
}

void convert(bool keep_sums, bool saturate) {
    check_integer_conversion();
    if (!keep_sums && has_fault("int8-loses-high-byte")) {
        clear(Bytes);
    }
    for (uint32_t position = 0; position < positions; ++position) {
        for (uint32_t channel = 0; channel < channels; ++channel) {
            converted[offset_of(position, channel)] =
                byte_of(integer_sums[current][position][channel], channel, saturate);
        }
    }
    if (!keep_sums) {
        turn_to_other_sums();
    }
}

uint8_t* result_tile(uint32_t address) {
    uint8_t* tile = operand(address, tile_bytes, tile_bytes);
    occupy(timing.drain);
    stored_tile = address / tile_bytes;
    store_done = free_at;
    ++totals.drains;
    return tile;
}

} // namespace

void forget() {
    std::memset(float_sums, poison, sizeof float_sums);
    std::memset(integer_sums, poison, sizeof integer_sums);
    std::memset(converted, poison, sizeof converted);
    std::memset(conversion, poison, sizeof conversion);
}

void load_conversion(uint32_t address) {
    std::memcpy(conversion, operand(address, sizeof conversion, sizeof conversion),
                sizeof conversion);
}

void clear(Format format) {
    check_access();
    format == Halves ? std::memset(float_sums, 0, sizeof float_sums)
                     : std::memset(integer_sums, 0, sizeof integer_sums);
}

void accumulate(Format format, Run activations, Run weights) {
    const uint32_t depth = activations.range / tile_bytes + 1;
    const uint32_t weight_bytes = format == Bytes ? tile_bytes / 2 : tile_bytes;
    if (activations.range != depth * tile_bytes - 1 || weights.range != depth * weight_bytes - 1 ||
        depth > deepest) {
        fail("the operands of a product are not the same number of whole tiles, up to 32");
    }
    const uint8_t* left = operand(activations.address, activations.range + 1, tile_bytes);
    const uint8_t* right = operand(weights.address, weights.range + 1, vector_bytes);
    const bool lost = activations.address % boundary == 0 && has_fault("hmx-at-boundary");
    const bool shallow = (format != Halves && timing.version < 73) || has_fault("hmx-is-shallow");
    const uint32_t taken = lost ? 0 : shallow ? std::min(depth, 8U) : depth;
    for (uint32_t i = 0; i < taken; ++i, left += tile_bytes, right += weight_bytes) {
        format == Halves ? multiply_halves(left, right) : multiply_bytes(left, right, current);
        if (format == WideBytes) {
            multiply_bytes(left, right + tile_bytes / 2, current ^ 1);
        }
    }
    // A product is 32 rows by 32 columns. A tile of bytes has 64 rows, and wide weights 64 columns.
    const uint32_t products = depth << format;
    *std::array{&totals.half_products, &totals.byte_products, &totals.wide_products}[format] +=
        products;
    wait_until(products_done);
    occupy(products *
           std::array{timing.half_product, timing.byte_product, timing.wide_product}[format]);
    products_done = free_at;
}

/// With the status register as a process starts, a result saturates, and NaN becomes the lowest.
void store_halves(uint32_t address, bool keep_sums) {
    auto* halves = reinterpret_cast<uint16_t*>(result_tile(address));
    double factors[channels];
    double offsets[channels];
    for (uint32_t channel = 0; channel < channels; ++channel) {
        if (conversion[1][channel] != 0) {
            fail("a conversion to halves has options that the executor does not know");
        }
        if (timing.version < 73 && (conversion[0][channel] & 0xFFFF) != 0) {
            fail("a conversion to halves has a factor before v73");
        }
        const double factor = timing.version < 73 ? 1 : Half::value(conversion[0][channel]);
        factors[channel] = timing.costs.has_halves && !has_fault("hmx-gives-zeros") ? factor : 0;
        offsets[channel] = Half::value(conversion[0][channel] >> 16);
    }
    for (uint32_t row = 0; row < positions / 2; ++row) {
        for (uint32_t channel = 0; channel < channels; ++channel) {
            const double value = float_sums[row][channel] * factors[channel] + offsets[channel];
            halves[offset_of(2 * row, channel) / 2] =
                Half::rounded(std::isnan(value) ? -INFINITY : value, Half::infinity - 1);
        }
    }
    if (!keep_sums) {
        clear(Halves);
    }
}

void store_bytes(uint32_t address, bool keep_sums) {
    convert(keep_sums, false);
    store_converted(address);
}

void convert_to_bytes(uint32_t control) {
    constexpr uint32_t keep_sums = 1;
    constexpr uint32_t wrap = 2;
    constexpr uint32_t unread = 0x8000;
    if (timing.version < 73 || (control & ~(keep_sums | wrap | unread)) != 0) {
        fail("a conversion apart from its store needs v73, and options that the executor knows");
    }
    convert((control & keep_sums) != 0, (control & wrap) == 0);
}

void store_converted(uint32_t address) {
    std::memcpy(result_tile(address), converted, sizeof converted);
}

void await() {
    if (owner == self) {
        wait_until(free_at);
    }
}

void await_tile(uint32_t address) {
    if (address / tile_bytes == stored_tile) {
        wait_until(store_done);
    }
}

} // namespace hexloom::executor::hmx
