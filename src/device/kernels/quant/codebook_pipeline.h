#pragma once

// The order in which the NPU does the pieces of codebook_step.h. Three steps are under way, so that
// nearly every packet has a lookup: `now` gets its quants, `soon` its codes and signs, and `later`
// is read. A packet has four units. A vector load takes one, and so does a lookup, which takes the
// shifter too if it adds to what an earlier one has found.

#include "device/kernels/quant/codebook_step.h"
#include "device/simd/npu_extras.h"

namespace hexloom::HEXLOOM_ISA::quant {

inline constexpr int tile_steps = 8;

/// Some vectors in memory. An access reaches eight either way from its register, and so none of
/// these needs an addition.
template <class Vector, int Count> class Reached {
public:
    HEXLOOM_INLINE explicit Reached(Vector* first) {
        unrolled<Count / 16>([&](size_t i) HEXLOOM_LAMBDA {
            middles_[i] = rebased(first, (16 * i + 8) * vector_bytes);
        });
    }

    [[nodiscard]] HEXLOOM_INLINE Vector& word(int i) const { return middles_[i / 16][i % 16 - 8]; }

private:
    Vector* middles_[Count / 16];
};
using Words = Reached<const U32, 32>;

/// A pipeline's user has take(step, half, column, quants), which comes in that order. It may also
/// have work for the places that are left free, which come in the order below.
struct PipelineUser {
    /// If it does more than its places allow, the compiler's own order is the better one.
    static constexpr bool keeps_phases = false;

    /// Three scalar loads, and one instruction, before the columns of a half.
    HEXLOOM_INLINE static Made fetch(int /*step*/, int /*half*/, int /*part*/) { return {}; }
    HEXLOOM_INLINE static Made open(int /*half*/) { return {}; }
    /// For each sub-block a shift and two more instructions, behind one load.
    HEXLOOM_INLINE static Made read_scales(const Words& /*b*/, int /*step*/) { return {}; }
    HEXLOOM_INLINE static Made scale(int /*step*/, int /*sub*/, int /*part*/) { return {}; }
    HEXLOOM_INLINE static Made close() { return {}; }
};

/// For a user that wants a tile as the planes of formats.h, less `Zero`.
template <uint8_t Zero> class PlaneWriter : public PipelineUser {
public:
    HEXLOOM_INLINE explicit PlaneWriter(U32* planes) : planes_(planes) {}

    HEXLOOM_INLINE Made take(int step, int half, int column, U32 quants) {
        columns_[column] = words_of(bits_as<U8>(quants) - Zero);
        if (column == 3) {
            const VectorPair front = swap_runs<1>(columns_[0], columns_[1]);
            const VectorPair back = swap_runs<1>(columns_[2], columns_[3]);
            const VectorPair even = swap_runs<2>(front.first, back.first);
            const VectorPair odd = swap_runs<2>(front.second, back.second);
            const int first = 8 * step + half;
            planes_.word(first) = even.first;
            planes_.word(first + 2) = odd.first;
            planes_.word(first + 4) = even.second;
            planes_.word(first + 6) = odd.second;
        }
        return {};
    }

private:
    Reached<U32, 8 * tile_steps> planes_;
    U32 columns_[4] = {};
};

/// With `BySixteens`, the user gets the halves as Step::sort_codes leaves them.
template <class Q, bool BySixteens = false> class CodebookPipeline {
public:
    HEXLOOM_INLINE CodebookPipeline(const U32* tables, const uint8_t* first)
        : staged_(tables), tile_(reinterpret_cast<const U32*>(first)), next_(tile_) {
        unrolled<vectors>([&](int i) HEXLOOM_LAMBDA { load(i); });
        Nobody nobody;
        run_steps<-2, 0>(nobody);
    }

    /// Gives the user a tile, and starts on the next. After the last, any tile will do.
    HEXLOOM_INLINE void run_tile(const uint8_t* next, auto& user) {
        next_ = Words(reinterpret_cast<const U32*>(next));
        run_steps<0, tile_steps>(user);
        tile_ = next_;
    }

private:
    struct Nobody : PipelineUser {
        HEXLOOM_INLINE static Made take(int /*step*/, int /*half*/, int /*column*/,
                                        U32 /*quants*/) {
            return {};
        }
    };
    static constexpr CodebookTables layout{Q::type};
    static constexpr uint32_t vectors = layout.vectors;
    static constexpr int pages = info(Q::type).entries / 256;
    static constexpr bool paged = pages > 1;

    /// Steps are counted on into the next tile.
    [[nodiscard]] HEXLOOM_INLINE Words words_of_step(int step) const {
        return step < tile_steps ? tile_ : next_;
    }

    HEXLOOM_INLINE Made load(int vector) { return tables_[vector] = staged_.word(vector); }

    /// Unrolled by the compiler and not by `unrolled`, this compiles in a third of the time.
    template <int First, int End, class User> HEXLOOM_INLINE void run_steps(User& user) {
#ifdef __HVX__
#pragma unroll
#endif
        for (int step = First; step < End; ++step) {
            const PhaseEnd phase{User::keeps_phases};
            Step<Q> later;
            if constexpr (Q::words == 1) {
                with_groups(step, now_, soon_, later, user, phase);
            } else {
                with_quads(step, now_, soon_, later, user, phase);
            }
            if (!User::keeps_phases && step > 0 &&
                step % 2 == 1) { // left with a whole tile, clang spills more
                end_of_accesses();
            }
            now_ = soon_;
            soon_ = later;
        }
    }

    /// All but the first page of `soon`, with what a type that has several needs besides.
    HEXLOOM_INLINE void later_pages(int step, Step<Q>& now, Step<Q>& soon, Step<Q>& later,
                                    PhaseEnd phase) {
        const Words ahead = words_of_step(step + 2);
        const int far = (step + 2) % tile_steps;
        const Made none;
        unrolled<pages - 1>([&](int turn) HEXLOOM_LAMBDA {
            const int page = pages - 1 - turn;
            const bool sorts = BySixteens && turn == smaller(1, pages - 2);
            phase(soon.search(tables_, 0, page, parts<0>),
                  turn < 2 ? now.split_codes(1 - turn) : (turn == 2 ? later.locate(0) : none),
                  sorts ? now.sort_signs() : load(2 * page + 1));
            if (sorts) {
                load(2 * page + 1);
            }
            load(2 * page - 2);
            const Made indices = turn == 0 ? later.read_indices(ahead, far, 0)
                                           : (turn == 2 ? later.add_page(0) : none);
            phase(soon.search(tables_, 0, page, parts<1, 7>),
                  turn > 0 ? soon.choose(0, page + 1) : none, indices,
                  page == 1 ? later.read_signs(ahead, far) : none, sorts ? now.sort_codes() : none);
        });
    }

    /// For entries of eight columns. A phase is a packet, unless `runs` or `ends` is longer.
    HEXLOOM_INLINE void with_groups(int step, Step<Q>& now, Step<Q>& soon, Step<Q>& later,
                                    auto& user, PhaseEnd phase) {
        const U32* t = tables_;
        const Words ahead = words_of_step(step + 2);
        const int far = (step + 2) % tile_steps;
        const auto firsts = [&](auto part) HEXLOOM_LAMBDA { return soon.search(t, 0, 0, part); };
        const auto keys = [&](int half, int part)
                              HEXLOOM_LAMBDA { return now.make_keys(masks_, half, part); };
        const auto take = [&](int half, int column) HEXLOOM_LAMBDA {
            return user.take(step, half, column, now.column(column));
        };
        const Made none;

        later_pages(step, now, soon, later, phase);
        phase(firsts(parts<0>), keys(0, 0), pages == 2 ? later.locate(0) : soon.spread_signs(0));
        phase(firsts(parts<1>), keys(0, 1), user.fetch(step, 0, 0));
        phase(firsts(parts<2>), keys(0, 2), user.fetch(step, 0, 1));
        phase(firsts(parts<3>), keys(0, 3), user.fetch(step, 0, 2));

        phase(now.find_quants(0) + now.find_quants(1), soon.count_ends(0) + soon.count_ends(1),
              user.open(0), user.read_scales(words_of_step(step), step),
              pages == 2 ? later.add_page(0) : soon.spread_signs(1));
        phase(now.find_quants(2), soon.count_ends(2), take(0, 0),
              paged ? load(layout.runs) : later.read_indices(ahead, far, 0));
        phase(now.find_quants(3), soon.count_ends(3), take(0, 1), paged ? load(1) : none);
        phase(soon.find_runs(t, 0, parts<0>), soon.count_ends(4), take(0, 2),
              paged ? user.scale(step, 1, 0) : now.split_codes(1));
        if constexpr (pages > 2) {
            phase(soon.find_runs(t, 0, parts<1, pages / 2 - 1>), soon.choose(0, 1));
        }
        phase(firsts(parts<4>), soon.count_ends(5), take(0, 3));

        phase(firsts(parts<5>), keys(1, 0), user.fetch(step, 1, 0));
        phase(firsts(parts<6>), keys(1, 1), user.fetch(step, 1, 1));
        phase(firsts(parts<7>), keys(1, 2), user.fetch(step, 1, 2));
        phase(soon.find_seconds(t, parts<0>), keys(1, 3), soon.spread_signs(2));

        user.scale(step, 0, 0);
        phase(now.find_quants(0) + now.find_quants(1), user.scale(step, 0, 1), user.open(1),
              user.scale(step, 1, 1), soon.spread_signs(3), pages == 2 ? soon.choose(0, 0) : none);
        phase(now.find_quants(2), soon.split_signs(), take(1, 0), user.scale(step, 0, 2));
        phase(now.find_quants(3), soon.add_parity(0), take(1, 1),
              paged ? user.scale(step, 1, 2) : later.locate(0));
        phase(soon.find_seconds(t, parts<1>), later.split_index(masks_, 0), take(1, 2));
        if constexpr (Step<Q>::has_parity) {
            phase(soon.add_parity(1), later.split_index(masks_, 1), take(1, 3),
                  soon.split_codes(0));
            phase(soon.find_seconds(t, parts<2>), soon.add_parity(2),
                  paged ? load(2 * pages - 2) : later.read_signs(ahead, far));
            phase(later.find_ends(t), user.close());
        } else {
            phase(soon.find_seconds(t, parts<2>), later.split_index(masks_, 1), take(1, 3));
            phase(later.find_ends(t), user.close(), soon.choose(0, 0), load(2 * pages - 2));
        }
    }

    /// For entries of four.
    HEXLOOM_INLINE void with_quads(int step, Step<Q>& now, Step<Q>& soon, Step<Q>& later,
                                   auto& user, PhaseEnd phase) {
        const U32* t = tables_;
        const Words ahead = words_of_step(step + 2);
        const int far = (step + 2) % tile_steps;
        const auto take = [&](int half, int column) HEXLOOM_LAMBDA {
            return user.take(step, half, column, now.column(column));
        };
        // The rest of a half's search, beside the keys of the step before.
        const auto search = [&](int half, auto rest) HEXLOOM_LAMBDA {
            unrolled<3>([&](int part) HEXLOOM_LAMBDA { user.fetch(step, half, part); });
            if constexpr (paged) {
                load(3);
                load(0);
                phase(soon.search(t, half, 1, rest), soon.add_page(half));
                load(1);
                phase(soon.search(t, half, 0, parts<0, 7>), now.make_keys(masks_, half));
            } else {
                phase(soon.search(t, half, 0, rest), now.make_keys(masks_, half));
            }
        };

        search(0, parts<2, 7>);
        phase(now.find_quants(0), soon.spread_signs(0), user.open(0),
              user.read_scales(words_of_step(step), step));
        phase(now.find_quants(1), soon.spread_signs(1), user.scale(step, 0, 0), soon.choose(0, 0));
        phase(now.find_quants(2), soon.spread_signs(2), take(0, 0), user.scale(step, 0, 1));
        phase(now.find_quants(3), soon.spread_signs(3), take(0, 1), soon.split_codes(0));
        phase(soon.find_runs(t, 0, parts<0, pages - 1>), soon.split_signs(), take(0, 2),
              user.scale(step, 0, 2));
        phase(soon.search(t, 1, pages - 1, parts<0>), soon.locate(1), take(0, 3),
              soon.add_rises(0, 0));

        search(1, parts<1, 7>);
        phase(soon.find_runs(t, 1, parts<0, pages - 1>), soon.add_rises(0, 1), soon.add_parity(0),
              soon.choose(1, 0));
        const Made early = now.find_quants(0) + now.find_quants(1);
        phase(early, now.find_quants(2), take(1, 0), soon.add_rises(1, 0),
              later.read_indices(ahead, far, 0), later.read_indices(ahead, far, 1));
        phase(now.find_quants(3), soon.add_rises(1, 1), take(1, 1));
        phase(soon.split_codes(1), soon.add_parity(1), take(1, 2), later.read_signs(ahead, far));
        phase(later.search(t, 0, pages - 1, parts<0>), later.locate(0), take(1, 3),
              soon.add_parity(2));
        phase(later.search(t, 0, pages - 1, parts<1>), user.close());
    }

    Masks masks_;
    Words staged_;
    U32 tables_[vectors]; ///< in registers, as far as they are used
    Words tile_;
    Words next_;
    Step<Q> now_;
    Step<Q> soon_;
};

} // namespace hexloom::HEXLOOM_ISA::quant
