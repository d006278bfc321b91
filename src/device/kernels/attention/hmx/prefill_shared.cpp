// Prefill attention over keys and values that all workers share; batch/plans/hmx_shared.h has the
// layout. A task takes its rows of tiles through a segment of the cache.
//
// Each query has a highest score, as a whole number, which the unit takes off in its accumulator.
// So a score is rounded only as its distance from the top, finely where its weight is large. That
// number comes from the first and the last keys that the row sees, where models put most weight. If
// another score turns out to be far higher, the rest of its block is searched and multiplied again.
// The weighted sums of a whole block stay in the accumulator.
//
// A quantised key moves its scores by more than rounding them to halves does, whatever their size.
// So there the vector units take the highest off if it is moderate, and weights are rougher.
//
// A task is given up if its mask has values other than 0 and minus infinity, a query's highest
// score is beyond `score_limit` or it sees no key, or a number on the way may not be a finite half.

#include "device/kernels/attention/hmx/cache_tiles.h"
#include "device/kernels/attention/hmx/row_mask.h"
#include "device/kernels/attention/hmx/row_softmax.h"
#include "device/kernels/attention/prefill.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

using Form = SharedProducts::Form;

/// So many columns of tiles are weighed between two looks at the highest distance.
constexpr uint32_t weighed_together = 48;

const SharedTiles& shared_plan(const Call& call) { return call.params<HmxSharedParams>().shared; }

uint8_t* given_up_flag(const Call& call, uint32_t head, uint32_t token_block) {
    return call.workspace() + 1 + size_t{head} * shared_plan(call).token_blocks + token_block;
}

/// Makes a run of tiles of 32 rows of floats. Gives the largest magnitudes.
__attribute__((noinline)) U32 pack_query_row(const F32* rows, size_t width, F32 scale, Tile* run) {
    constexpr int some = 8;
    U32 largest{};
    U32* to = vectors_of(run);
    for (size_t v = 0; v < width; ++v) {
        const F32* from = rows + v;
        unrolled<vectors_per_tile / some>([&](int) HEXLOOM_LAMBDA {
            store_group<some>(to, 1, [&](size_t) HEXLOOM_LAMBDA {
                const U32 halves = scaled_halves({from[0], from[width]}, {scale, scale});
                from += 2 * width;
                see_halves(largest, halves);
                return halves;
            });
            to += some;
        });
    }
    return largest;
}

/// One worker's part in a phase.
class SharedPhase : Attention {
public:
    explicit SharedPhase(const Call& of) : Attention(of) {
        const uint32_t phase = call.phase();
        packed_ = phase < plan_.rounds() ? plan_.round(phase) : SharedRound{};
        round_ = phase > 0 ? plan_.round(phase - 1) : SharedRound{};
        for (size_t row = 0; row < plan_.rows; ++row) {
            softmax_[row].sums =
                call.scratch<F32>(plan_.sums) + row * matrix_side * plan_.value_width;
            softmax_[row].width = plan_.value_width;
            softmax_[row].rotated = params.output_rotation != 0;
        }
        if (phase > 0) {
            products_.write_constants();
        }
    }
    SharedPhase(const SharedPhase&) = delete;
    SharedPhase& operator=(const SharedPhase&) = delete;
    ~SharedPhase() { await_sums(); }

    void run(uint32_t task) {
        const uint32_t packs = packed_.heads * packed_.pages;
        if (task == 0 && call.phase() == 0) {
            __builtin_memset(call.workspace(), 0, plan_.page_flags_at);
            if (plan_.flushes != 0) {
                call.platform().sync_cache(nullptr, 0);
                __atomic_store_n(call.counter(0), 1, __ATOMIC_RELEASE);
            }
        }
        is_clean = is_clean ||
                   (plan_.flushes != 0 && __atomic_load_n(call.counter(0), __ATOMIC_ACQUIRE) != 0);
        task = in_order_of_work(task, packs);
        if (task < packs) {
            pack_page(task);
            return;
        }
        task -= packs;
        const uint32_t number = task;
        const Span members = take_block(task, plan_.rows, group);
        // Under a causal mask the last tokens have the most work; they go first.
        const uint32_t block = plan_.token_blocks - 1 - take_index(task, plan_.token_blocks);
        begin_head(round_.first_place + task * plan_.segment_pages);
        sequence_ = round_.first_head + task;
        uint8_t* given_up = given_up_flag(call, sequence_, block);
        first_head_ = take_index(sequence_, key.shape(2)) * group + members.first;
        rows_ = members.count;
        tokens_ = block_of(block, matrix_side, query.shape(1));
        if (__atomic_load_n(given_up, __ATOMIC_RELAXED) != 0 ||
            !mask_.begin(sequence_, block, {round_.first_page, round_.pages}) || !attend(number)) {
            __atomic_store_n(given_up, 1, __ATOMIC_RELAXED);
            __atomic_store_n(call.workspace(), 1, __ATOMIC_RELAXED);
        }
    }

private:
    /// Pages come before rows. But each worker's run of tasks ends with a page, which takes the
    /// issue slots that the phase's last rows leave free.
    [[nodiscard]] uint32_t in_order_of_work(uint32_t task, uint32_t packs) const {
        const uint32_t all = call.command().tasks;
        const uint32_t runs = ceil_div(all, share_);
        if (packs < runs) {
            return task;
        }
        const uint32_t run = task / share_;
        return task + 1 == smaller(all, (run + 1) * share_) ? run : task + runs - run;
    }

    void pack_page(uint32_t task) const {
        const uint32_t page = take_index(task, packed_.pages);
        const uint32_t place = packed_.first_place + task * plan_.segment_pages + page;
        uint32_t sequence = packed_.first_head + task;
        const uint32_t kv_head = take_index(sequence, key.shape(2));
        const auto room = [](const Tensor& cache) {
            return page_keys * streamed_pitch(row_bytes(cache.type(), cache.shape(0)));
        };
        uint8_t* rows = products_.spare_bytes();
        const LargestHalves largest = pack_cache(
            *this, kv_head, sequence, block_of(packed_.first_page + page, page_keys, key.shape(1)),
            {.key_rows = rows,
             .value_rows = rows + room(key),
             .halves = reinterpret_cast<U32*>(rows + room(key) + room(value)),
             .keys = products_.page(place),
             .key_pitch = plan_.key_pitch,
             .values = products_.page(place) + products_.values_offset(),
             .value_pitch = page_columns,
             .is_for_pages = true});
        page_flags_[place] = larger(largest.key, largest.value) < infinite_half ? 0 : 1;
    }

    void begin_head(uint32_t first_place) {
        if (first_place != first_place_) {
            first_place_ = first_place;
            products_.begin_segment(first_place);
            nonfinite_pages_ = 0;
            for (uint32_t page = 0; page < round_.pages; ++page) {
                nonfinite_pages_ |= uint32_t{page_flags_[first_place + page]} << page;
            }
        }
    }

    /// As halves, with the op's scale; false if one is too large. Tokens past the last are zeros.
    [[nodiscard]] bool pack_queries() const {
        const size_t width = plan_.key_width;
        const size_t row_vectors = matrix_side * width;
        auto* floats = reinterpret_cast<F32*>(products_.spare_bytes());
        const bool has_gaps = tokens_.count < matrix_side || query.shape(0) % lanes != 0;
        for (size_t at = 0; has_gaps && at < rows_ * row_vectors; at += 8) {
            store_group<8>(floats + at, 1, [](size_t) HEXLOOM_LAMBDA { return F32(0.0F); });
        }
        CopyTicket tickets[max_shared_rows] = {};
        for (uint32_t row = 0; row < rows_; ++row) {
            tickets[row] = call.start_copy({query.row(tokens_.first, first_head_ + row, sequence_),
                                            tokens_.count, query.shape(0) * uint32_t{sizeof(float)},
                                            query.stride(1), plan_.flushes != 0},
                                           floats + row * row_vectors, width * vector_bytes);
        }
        U32 largest{};
        for (uint32_t row = 0; row < rows_; ++row) {
            call.finish_copy(tickets[row]);
            largest =
                larger_as<U16>(largest, pack_query_row(floats + row * row_vectors, width,
                                                       query_factor_, products_.new_queries(row)));
        }
        return largest_halfword(largest) < query_limit;
    }

    /// False, perhaps with some results written, if the task must be given up.
    bool attend(uint32_t number) {
        uint32_t live = mask_.live_pages();
        if ((live & nonfinite_pages_) != 0 || (live != 0 && !pack_queries())) {
            return false;
        }
        await_sums();
        carried_ = reinterpret_cast<RowStatistics*>(call.workspace() + plan_.sums_at +
                                                    size_t{number} * plan_.carried_bytes());
        for (uint32_t row = 0; row < rows_; ++row) {
            begin(softmax_[row]);
        }
        if (live == 0) {
            return add_sums(all_rows(), {}, true);
        }
        if (!sample(mask_.live_columns(__builtin_ctz(live), 31 - __builtin_clz(live)))) {
            return false;
        }
        while (live != 0) {
            // A block is neighbouring live pages, through which a carry runs.
            const uint32_t first = __builtin_ctz(live);
            const uint32_t most = UINT32_MAX >> (32 - plan_.block_pages) << first;
            const uint32_t block = live & ~(live + (1U << first)) & most;
            live ^= block;
            products_.begin_block(first);
            if (!attend_block(mask_.live_columns(first, 31 - __builtin_clz(block)), live == 0)) {
                return false;
            }
        }
        return true;
    }

    [[nodiscard]] uint32_t all_rows() const { return (1U << rows_) - 1; }
    [[nodiscard]] uint32_t sums_bytes() const {
        return matrix_side * plan_.value_width * vector_bytes;
    }

    void begin(RowSoftmax& row) {
        row.has_sums = round_.first_page > 0;
        row.summed.highest = I16{} - score_limit;
        if (row.has_sums) {
            row.summed = *carried_;
            move_sums({reinterpret_cast<uint8_t*>(carried_ + 1), 1, sums_bytes(), sums_bytes()},
                      row.sums, sums_bytes());
        }
        row.highest = row.summed.highest;
    }

    void move_sums(const Piece& from, void* to, size_t pitch) {
        ticket_ = call.start_copy(from, to, pitch);
        are_sums_moving_ = true;
    }
    void await_sums() {
        if (are_sums_moving_) {
            call.finish_copy(ticket_);
            are_sums_moving_ = false;
        }
    }

    /// Finds the highest scores among the first and the last of some columns. A longer row has more
    /// to lose by a wrong guess.
    bool sample(Span columns) {
        const uint32_t late = columns.count > 16 ? 4 : 2;
        const Span ends[2] = {{columns.first, 2}, {columns.first + columns.count - late, late}};
        products_.sample(rows_, ends);
        for (uint32_t i = 0; i < 2; ++i) {
            mask_.apply(ends[i], products_.scores(0, 2 * i), rows_, products_.scores_pitch());
        }
        bool in_range = true;
        for (uint32_t row = 0; row < rows_; ++row) {
            in_range &= softmax_[row].raise_highest(products_.scores(row, 0), 2 + late,
                                                    products_.highest(row));
        }
        return in_range;
    }

    void multiply_keys(Span rows, Span columns, Form form) {
        products_.multiply_keys(rows, columns, form);
        mask_.apply(columns, products_.scores(rows.first, columns.first), rows.count,
                    products_.scores_pitch());
    }

    [[nodiscard]] bool weigh(uint32_t row, Span columns, Form form) const {
        Tile* scores = products_.scores(row, columns.first);
        return !is_rough_ ? weigh_distances(scores, columns.count)
                          : weigh_roughly(scores, columns.count,
                                          form == Form::Scaled ? softmax_[row].highest : I16{});
    }

    bool attend_block(Span columns, bool is_last) {
        bool is_moderate = is_rough_;
        for (uint32_t row = 0; is_moderate && row < rows_; ++row) {
            is_moderate = softmax_[row].is_highest_moderate();
        }
        const Form form = is_moderate ? Form::Scaled : Form::Distances;
        multiply_keys({0, rows_}, columns, form);
        const uint32_t end = columns.first + columns.count;
        uint32_t weighed = all_rows();
        for (uint32_t row = 0; row < rows_; ++row) {
            uint32_t at = columns.first;
            while (at < end && weigh(row, {at, smaller(weighed_together, end - at)}, form)) {
                at += weighed_together;
            }
            if (at < end) {
                weighed ^= 1U << row;
                if (!start_again(row, {columns.first, at - columns.first}, {at, end - at},
                                 is_last)) {
                    return false;
                }
            }
        }
        return weighed == 0 || add_sums(weighed, columns, is_last);
    }

    /// Finishes a row's block by itself, if only some of its columns could be weighed.
    __attribute__((noinline)) bool start_again(uint32_t row, Span weighed, Span rest,
                                               bool is_last) {
        if (weighed.count > 0 && !add_sums(1U << row, weighed, false)) {
            return false;
        }
        multiply_keys({row, 1}, rest, Form::Plain);
        if (!softmax_[row].raise_highest(products_.scores(row, rest.first), rest.count,
                                         products_.highest(row))) {
            return false;
        }
        multiply_keys({row, 1}, rest, Form::Distances);
        return weigh(row, rest, Form::Distances) && add_sums(1U << row, rest, is_last);
    }

    /// Of the rows that have a bit. After a segment's last block, it sends their sums on.
    __attribute__((noinline)) bool add_sums(uint32_t rows, Span columns, bool is_last) {
        const uint32_t first = __builtin_ctz(rows);
        const uint32_t count = 32 - __builtin_clz(rows) - first;
        products_.multiply_values({first, count}, columns);
        if (round_.first_page > 0) {
            await_sums();
        }
        const bool ends = is_last && round_.first_page + round_.pages == plan_.pages;
        for (; rows != 0; rows &= rows - 1) {
            const uint32_t row = __builtin_ctz(rows);
            const float sink = sinks ? sink_score(first_head_ + row) : 0;
            const RowEnd end{result_factor_, sinks ? &sink : nullptr};
            RowSoftmax& own = softmax_[row];
            if (!own.add(products_.results(row - first, count), ends ? &end : nullptr)) {
                return false;
            }
            const auto* sums = reinterpret_cast<const uint8_t*>(own.sums);
            if (ends) {
                move_sums({sums, tokens_.count, output.shape(0) * uint32_t{sizeof(float)},
                           own.width * vector_bytes},
                          output.row(first_head_ + row, tokens_.first, sequence_),
                          output.stride(2));
            } else if (is_last) {
                *carried_ = own.summed;
                move_sums({sums, 1, sums_bytes(), sums_bytes()}, carried_ + 1, sums_bytes());
            }
        }
        return true;
    }

    const SharedTiles& plan_ = shared_plan(call);
    uint8_t* page_flags_ = call.workspace() + plan_.page_flags_at;
    float query_factor_ = query_scale() * SharedProducts::rotation_factor(params.query_rotation);
    float result_factor_ = -SharedProducts::rotation_factor(params.output_rotation);
    bool is_rough_ = key.type() != Type::F16;
    uint32_t share_ = ceil_div(call.command().tasks, call.run().batch.header->workers);
    SharedRound packed_{}; ///< by this phase
    SharedRound round_{};  ///< which its queries go through
    CopyTicket ticket_ = 0;
    bool are_sums_moving_ = false;

    // The task at hand.
    uint32_t first_place_ = UINT32_MAX;
    uint32_t nonfinite_pages_ = 0;
    uint32_t sequence_ = 0;
    uint32_t first_head_ = 0;
    uint32_t rows_ = 0;
    Span tokens_{};
    RowStatistics* carried_ = nullptr; ///< in the workspace, before its sums
    RowMask mask_{*this, plan_};
    SharedProducts products_{call};
    RowSoftmax softmax_[max_shared_rows];
};

/// For a task of the kernel in panels.
bool is_done(const Attention& attention, uint32_t task) {
    if (*attention.call.workspace() == 0) {
        return true;
    }
    const PrefillQueries some(attention, task);
    const uint8_t* flags =
        given_up_flag(some.call, some.sequence * some.key.shape(2) + some.kv_head, 0);
    const uint32_t last = some.token_of(some.query_count - 1) / matrix_side;
    bool done = true;
    for (uint32_t block = some.token_of(0) / matrix_side; block <= last; ++block) {
        done = done && flags[block] == 0;
    }
    return done;
}

} // namespace

template <> void kernel<PrefillHmxSharedKernel>(Call& call) {
    uint32_t task = 0;
    if (call.phase() > shared_plan(call).rounds()) {
        run_prefill(call, is_done);
    } else if (call.next(task)) {
        SharedPhase phase(call);
        do {
            phase.run(task);
        } while (call.next(task));
    }
}

} // namespace hexloom::HEXLOOM_ISA
