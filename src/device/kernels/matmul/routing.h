#pragma once

// Which rows of activations and of results meet which matrix of the weights.

#include "batch/plans/matmul.h"
#include "device/exec/call.h"

namespace hexloom::HEXLOOM_ISA {

/// The output rows of the tokens that meet one plane of the weights. That meets a run of planes
/// along axis 2, in each of a run along axis 3.
class PlaneRows {
public:
    HEXLOOM_INLINE PlaneRows(const uint32_t* output, const uint32_t* weights, uint32_t plane)
        : run_(output[1] * (output[2] / weights[2])), volume_(output[1] * output[2]),
          first_(plane / weights[2] * (output[3] / weights[3]) * volume_ +
                 plane % weights[2] * run_) {}

    [[nodiscard]] uint32_t operator[](uint32_t token) const {
        return first_ + token / run_ * volume_ + token % run_;
    }
    [[nodiscard]] bool are_neighbours(uint32_t first, uint32_t count) const {
        return first % run_ + count <= run_;
    }

private:
    uint32_t run_;
    uint32_t volume_;
    uint32_t first_;
};

/// The row of activations of a (token, slot) pair, if each token has `inputs` rows.
HEXLOOM_INLINE uint32_t input_of_pair(uint32_t pair, uint32_t slots, uint32_t inputs) {
    return inputs == slots ? pair
                           : pair / slots * inputs + (inputs == 1 ? 0 : pair % slots % inputs);
}

/// The (token, slot) pairs of a mixture, sorted by expert, in routing_words() words:
///
///   [experts in use][their numbers ...][where each expert's pairs start ..., end][pairs ...]
///
/// A pair is the number of its output row: slot + slots * token. The id -1 skips a slot: its pairs
/// go to one more expert after the last, whose weights count as zeros.
class Routing {
public:
    Routing(uint8_t* table, uint32_t experts)
        : words_(reinterpret_cast<uint32_t*>(table)), experts_(experts + 1) {}

    [[nodiscard]] uint32_t experts_in_use() const { return words_[0]; }
    [[nodiscard]] uint32_t expert(uint32_t group) const { return words_[1 + group]; }
    [[nodiscard]] uint32_t pair_count(uint32_t expert) const {
        return starts()[expert + 1] - starts()[expert];
    }
    [[nodiscard]] const uint32_t* pairs(uint32_t expert) const {
        return starts() + experts_ + 1 + starts()[expert];
    }

    /// A counting sort. An id out of range fails the batch, and leaves no expert in use.
    void sort(const Call& call, const Tensor& ids) const {
        const uint32_t slots = ids.shape(0);
        const uint32_t skipped = experts_ - 1;
        const size_t stride = ids.stride(0);
        // From the last pair to the first, with no division.
        const auto each_pair = [&](const auto& use) HEXLOOM_LAMBDA {
            for (uint32_t token = ids.shape(1); token-- > 0;) {
                const uint8_t* row = ids.row(token);
                for (uint32_t slot = slots; slot-- > 0;) {
                    const auto id = read_as<uint32_t>(row + slot * stride);
                    use(token * slots + slot, id == UINT32_MAX ? skipped
                                              : id < skipped   ? id
                                                               : skipped + 1);
                }
            }
        };
        uint32_t* ends = starts();
        __builtin_memset(words_, 0, routing_words(experts_, 0) * sizeof(uint32_t));
        each_pair([&](uint32_t, uint32_t id) HEXLOOM_LAMBDA { ++ends[id]; });
        if (ends[experts_] > 0) {
            call.fail(Status::BadIndex);
            return;
        }
        for (uint32_t expert = 0, end = 0; expert <= experts_; ++expert) {
            if (ends[expert] > 0) {
                words_[++words_[0]] = expert;
            }
            ends[expert] = end += ends[expert];
        }
        uint32_t* pairs = ends + experts_ + 1;
        // This turns each end into a start.
        each_pair([&](uint32_t pair, uint32_t id) HEXLOOM_LAMBDA { pairs[--ends[id]] = pair; });
    }

private:
    [[nodiscard]] uint32_t* starts() const { return words_ + 1 + experts_; }

    uint32_t* words_;
    uint32_t experts_;
};

} // namespace hexloom::HEXLOOM_ISA
