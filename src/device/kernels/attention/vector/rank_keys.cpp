// Gives the keys of each row of a mask their slots; see batch/ops/key_ranks.h. A sequence that has
// its cache to itself sees runs of cells, and for those nothing is sorted or listed.

#include "batch/plans/attention.h"
#include "device/exec/kernel.h"
#include "device/kernels/attention/vector/key_walk.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// An index that is out of range is left for the op that writes the cache to report.
void note_writes(const Tensor& history, const Tensor& written) {
    const uint32_t cells = history.shape(0) - 1;
    uint32_t* times = history.row<uint32_t>(0);
    for (uint32_t i = 0; i < written.shape(1); ++i) {
        const int64_t cell = written.type() == Type::I64 ? read_as<int64_t>(written.row(i))
                                                         : read_as<int32_t>(written.row(i));
        if (cell >= 0 && cell < cells) {
            times[cell] = ++times[cells];
            history.row<uint32_t>(1)[cell] = 0;
        }
    }
}

/// Ranks the rows of one plane of the mask.
class KeyRanker {
public:
    KeyRanker(const Call& call, uint32_t sequence)
        : params_(call.params<RankKeysKernel>()), mask_(call.tensor(params_.mask)),
          ranks_(call.tensor(params_.ranks)), sequence_(sequence), keys_(mask_.shape(0)),
          order_(call.tensor(params_.order).row<uint32_t>(0, 0, sequence)),
          descents_(reinterpret_cast<uint32_t*>(call.workspace())), list_(descents_ + keys_),
          previous_(list_ + keys_) {
        if (const Tensor history = call.tensor(params_.history)) {
            const size_t first = params_.first_cell + size_t{sequence} * params_.sequence_cells;
            times_ = history.row<uint32_t>(0) + first;
            clock_ = history.row<uint32_t>(0)[history.shape(0) - 1];
            positions_ = history.row<uint32_t>(1) + first;
        } else if (params_.whole_sequences) {
            positions_ = previous_ + keys_;
            __builtin_memset(positions_, 0, keys_ * sizeof(uint32_t));
        }
    }

    void run() {
        uint32_t descents = 0;
        for (uint32_t cell = 0; cell < keys_; ++cell) {
            descents += cell > 0 && age(cell) > age(cell - 1) ? 1 : 0;
            descents_[cell] = descents;
        }
        KeyRanks before{};
        for (uint32_t token = 0; token < mask_.shape(1); ++token) {
            uint8_t* row = ranks_.row(token, 0, sequence_);
            before = rank(mask_.row(token, 0, sequence_), before,
                          reinterpret_cast<uint32_t*>(row + sizeof before));
            write_as(row, before);
        }
    }

private:
    /// It stays right when the clock wraps around.
    [[nodiscard]] uint32_t age(uint32_t cell) const {
        return times_ != nullptr ? clock_ - times_[cell] : 0;
    }

    KeyRanks rank(const uint8_t* mask, const KeyRanks& before, uint32_t* marks) {
        uint32_t count = 0;
        uint16_t bias = 0;
        for (size_t cell = 0; cell < keys_; ++cell) {
            const auto half = read_as<uint16_t>(mask + 2 * cell);
            count += half != masked_half ? 1 : 0;
            bias |= half != masked_half ? half : 0;
        }
        if (count == 0) {
            return {};
        }
        uint32_t first = 0;
        while (is_masked(mask, first)) {
            ++first;
        }
        uint16_t gaps = 0;
        for (size_t cell = first; cell < first + count; ++cell) {
            gaps |= is_masked(mask, cell) ? 1 : 0;
        }
        KeyRanks own = gaps == 0 && descents_[first] == descents_[first + count - 1]
                           ? rank_run(first, count, before)
                           : rank_scattered(mask, before, marks);
        own.biased = bias != 0 ? 1 : 0;
        return own;
    }

    /// A position so late that slots could overflow keeps only its place in the period.
    [[nodiscard]] uint32_t slot_of_oldest(uint32_t cell) const {
        const uint32_t slot =
            positions_ != nullptr && positions_[cell] > 0 ? positions_[cell] - 1 : 0;
        return slot < 1U << 30 ? slot : slot % slot_period;
    }

    static bool overlaps_end(const KeyRanks& before, const KeyRanks& own) {
        return before.first_slot <= own.first_slot && own.first_slot < before.end_slot &&
               before.end_slot <= own.end_slot;
    }

    [[nodiscard]] KeyRanks rank_run(uint32_t first, uint32_t count, const KeyRanks& before) const {
        const uint32_t slot = slot_of_oldest(first);
        KeyRanks own{slot, slot + count, first, 0, 0};
        if (positions_ != nullptr) {
            uint32_t* positions = positions_ + first;
            for (uint32_t i = 0; i < count; ++i) {
                positions[i] = positions[i] != 0 ? positions[i] : slot + i + 1;
            }
        }
        own.continues = overlaps_end(before, own) && before.first_cell != no_cell &&
                        before.first_cell - before.first_slot == first - slot;
        return own;
    }

    KeyRanks rank_scattered(const uint8_t* mask, const KeyRanks& before, uint32_t* marks) {
        if (!sorted_) {
            sort_cells();
        }
        uint32_t count = 0;
        for (uint32_t place = 0; place < keys_; ++place) {
            list_[count] = place;
            count += is_masked(mask, order_[place]) ? 0 : 1;
        }
        const uint32_t slot = slot_of_oldest(order_[list_[0]]);
        KeyRanks own{slot, slot + count, no_cell, 0, 0};
        *marks++ = list_[0];
        for (uint32_t i = slot_period - slot % slot_period; i < count; i += slot_period) {
            *marks++ = list_[i];
        }
        for (uint32_t i = 0; positions_ != nullptr && i < count; ++i) {
            uint32_t& position = positions_[order_[list_[i]]];
            position = position != 0 ? position : slot + i + 1;
        }
        if (overlaps_end(before, own) && before.first_cell == no_cell) {
            const uint32_t* shared = previous_ + (slot - before.first_slot);
            uint32_t differences = 0;
            for (size_t i = 0; i < before.end_slot - slot; ++i) {
                differences |= shared[i] ^ list_[i];
            }
            own.continues = differences == 0;
        }
        uint32_t* spare = previous_;
        previous_ = list_;
        list_ = spare;
        return own;
    }

    /// A merge sort, which keeps cells of one age in their order. Most neighbours are in order
    /// already.
    void sort_cells() {
        sorted_ = true;
        for (uint32_t cell = 0; cell < keys_; ++cell) {
            order_[cell] = cell;
        }
        for (uint32_t run = 1; run < keys_; run *= 2) {
            for (uint32_t left = 0; left < keys_ - run; left += smaller(2 * run, keys_ - left)) {
                uint32_t* cells = order_ + left;
                if (age(cells[run - 1]) < age(cells[run])) {
                    merge(cells, run, smaller(2 * run, keys_ - left));
                }
            }
        }
    }

    void merge(uint32_t* cells, uint32_t middle, uint32_t end) const {
        __builtin_memcpy(list_, cells, middle * sizeof(uint32_t));
        for (uint32_t left = 0, right = middle, to = 0; left < middle; ++to) {
            const bool older = right < end && age(cells[right]) > age(list_[left]);
            cells[to] = older ? cells[right++] : list_[left++];
        }
    }

    const RankKeysKernel& params_;
    Tensor mask_;
    Tensor ranks_;
    uint32_t sequence_;
    uint32_t keys_;
    uint32_t* order_;
    uint32_t* descents_; ///< up to each cell, how many are older than the one before them
    uint32_t* list_;     ///< where in `order_` a scattered row's keys are
    uint32_t* previous_; ///< the same for the scattered row before it
    const uint32_t* times_ = nullptr;
    uint32_t* positions_ = nullptr;
    uint32_t clock_ = 0;
    bool sorted_ = false;
};

} // namespace

template <> void kernel<RankKeysKernel>(Call& call) {
    const auto& params = call.params<RankKeysKernel>();
    for (uint32_t task = 0; call.next(task);) {
        if (const Tensor history = call.tensor(params.history)) {
            note_writes(history, call.tensor(params.written));
        }
        for (uint32_t sequence = 0; sequence < call.tensor(params.mask).shape(3); ++sequence) {
            KeyRanker(call, sequence).run();
        }
    }
}

} // namespace hexloom::HEXLOOM_ISA
