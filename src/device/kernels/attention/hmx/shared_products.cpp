#include "device/kernels/attention/hmx/shared_products.h"

#include "device/kernels/attention/hmx/cache_rows.h"
#include "device/kernels/attention/hmx/weights.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

static_assert(page_columns == TilePages::length);
constexpr uint16_t half_one = half_power(0);

Tile* tiles_in(uint8_t* scratch, const SharedTiles& plan) {
    uint8_t* start = scratch + plan.tiles.offset;
    return reinterpret_cast<Tile*>(start + -reinterpret_cast<uintptr_t>(start) %
                                               (page_columns * sizeof(Tile)));
}

} // namespace

SharedProducts::SharedProducts(const Call& call)
    : call_(call), tiles_(tiles_in(call.worker().scratch, plan_)),
      values_alternate_(has_alternate_columns(call.tensor(params_.value))) {
    const uint32_t places = plan_.places();
    for (uint32_t owner = 0, place = 0; place < places; ++owner) {
        Tile* page = tiles_in(call.worker().scratches[owner], plan_) + plan_.pages_at();
        for (const uint32_t end = smaller(places, place + plan_.own_pages); place < end;
             ++place, page += plan_.page_tiles()) {
            pages_[place] = page;
        }
    }
}

void SharedProducts::write_constants() const {
    const auto convert_by = [&](Use use, int exponent) {
        auto* words = reinterpret_cast<U32*>(constants_.conversions + use);
        words[0] = U32{} + half_power(exponent);
        words[1] = U32{};
    };
    convert_by(OfScores, 0);
    convert_by(OfDistances, distance_exponent);
    convert_by(OfSums, -sum_shift);
    convert_by(OfRemainders, -remainder_shift);
    convert_by(OfQueries, -__builtin_ctz(larger(params_.query_rotation, 1U)));
    convert_by(OfResults, -__builtin_ctz(larger(params_.output_rotation, 1U)));
    write_undo(constants_.undo, sum_shift);
    for (size_t tile = 0; tile < page_columns; ++tile) {
        store_group<vectors_per_tile>(vectors_of(tiles_ + tile), 1, [&](size_t) HEXLOOM_LAMBDA {
            return words_of(U16{} + uint16_t{half_one | 0x8000});
        });
    }
    write_hadamard_matrix();
}

void SharedProducts::write_hadamard_matrix() const {
    // An element is negative if its row and its column have an odd number of bits in common.
    const U16 places = lane_numbers<U16>();
    for (uint32_t row = 0; row < plan_.hadamard_width; ++row) {
        U16 pairs[vectors_per_tile] = {(places & places >> 1) << 15 | half_one};
        unrolled<vectors_per_tile - 1>([&](uint32_t before) HEXLOOM_LAMBDA {
            const int bit = __builtin_ctz(before + 1);
            pairs[before + 1] = pairs[before & (before + 1)] ^ places >> (bit + 2) << 15;
        });
        for (uint32_t column = 0; column < plan_.hadamard_width; ++column) {
            const uint32_t signs = __builtin_popcount(row & column) % 2 * 0x80008000U;
            store_group<vectors_per_tile>(
                vectors_of(tiles_ + plan_.hadamard_at() + row * plan_.hadamard_width + column), 1,
                [&](size_t i) HEXLOOM_LAMBDA { return words_of(pairs[i]) ^ signs; });
        }
    }
}

/// It divides by `run`, so that no result is larger than the largest operand.
HEXLOOM_INLINE TileProduct SharedProducts::rotation(const Tile* from, Tile* to, uint32_t tiles,
                                                    uint32_t run, Use use) const {
    const uint32_t side = run / matrix_side;
    return {.format = TileFormat::Halves,
            .left = {from, side},
            .right = {tiles_ + plan_.hadamard_at(), plan_.hadamard_width},
            .sums = to,
            .rows = tiles >> __builtin_ctz(side),
            .columns = side,
            .depth = side,
            .conversions = constants_.conversions + use};
}

/// `pages` must live as long as the product.
HEXLOOM_INLINE TileProduct SharedProducts::key_product(Span rows, Span columns, Form form, Tile* to,
                                                       TilePages& pages) const {
    pages = {.has_terms = false,
             .first = columns.first,
             .constants = tiles_,
             .sums_pitch = static_cast<uint32_t>(scores_pitch()),
             .addends = form == Form::Distances ? &highest(rows.first) : nullptr};
    return {.format = TileFormat::Halves,
            .left = {queries_ + size_t{rows.first} * plan_.key_pitch, plan_.key_pitch},
            .right = {nullptr, plan_.key_pitch, segment_},
            .sums = to,
            .rows = rows.count,
            .columns = columns.count,
            .depth = plan_.key_width,
            .conversions = constants_.conversions + (form == Form::Plain ? OfScores : OfDistances),
            .pages = &pages};
}

void SharedProducts::sample(uint32_t rows, const Span (&columns)[2]) {
    begin_block(0);
    TilePages pages[2];
    const TileProduct second =
        key_product({0, rows}, columns[1], Form::Plain, scores_ + columns[0].count, pages[1]);
    TileProduct first = key_product({0, rows}, columns[0], Form::Plain, scores_, pages[0]);
    first.next = &second;
    if (params_.query_rotation == 0) {
        call_.multiply_tiles(first);
        return;
    }
    TileProduct rotated =
        rotation(results_, queries_, rows * plan_.key_pitch, params_.query_rotation, OfQueries);
    rotated.next = &first;
    call_.multiply_tiles(rotated);
}

void SharedProducts::multiply_keys(Span rows, Span columns, Form form) const {
    TilePages pages;
    call_.multiply_tiles(
        key_product(rows, columns, form, scores(rows.first, columns.first), pages));
}

void SharedProducts::multiply_values(Span rows, Span columns) const {
    const size_t plane = size_t{rows.count} * (plan_.value_width + 1);
    if (columns.count == 0) {
        for (size_t tile = 0; tile < 2 * plane; ++tile) {
            store_group<vectors_per_tile>(vectors_of(results_ + tile), 1,
                                          [](size_t) HEXLOOM_LAMBDA { return U32{}; });
        }
        return;
    }
    const TilePages pages{
        .has_terms = true, .first = columns.first, .constants = tiles_, .offset = values_offset()};
    TileProduct product{.format = TileFormat::ExactHalves,
                        .left = {scores(rows.first, columns.first), scores_pitch()},
                        .right = {.list = segment_},
                        .sums = results_,
                        .rows = rows.count,
                        .columns = plan_.value_width + 1,
                        .depth = columns.count,
                        .conversions = constants_.conversions + OfSums,
                        .undo = &constants_.undo,
                        .pages = &pages};
    const uint32_t sums = rows.count * plan_.value_width;
    const bool rotates = params_.output_rotation != 0;
    if (rotates) {
        const TileProduct rotated =
            rotation(results_, results_ + plane, sums, params_.output_rotation, OfResults);
        product.format = TileFormat::Halves;
        product.next = &rotated;
        call_.multiply_tiles(product);
    } else {
        call_.multiply_tiles(product);
    }
    // The order of the bits of a column's number makes no difference to a Hadamard matrix.
    for (size_t tile = 0; values_alternate_ && tile < sums; tile += 2) {
        for (size_t at = tile + (rotates ? plane : 0); at < 2 * plane; at += plane) {
            reorder_columns(results_[at], results_[at + 1], false);
        }
    }
}

} // namespace hexloom::HEXLOOM_ISA
