#pragma once

// Keeps one worker's DMA queue full of the weights that it will multiply. Tiles do not change while
// a batch runs, nor as a rule do float weights, so the queue runs ahead across tasks, commands and
// barriers: it claims the worker's own tasks of a later GEMV, and copies their weights into the
// ring, while earlier ops finish.

#include "batch/plans/hvx_gemv.h"
#include "device/kernels/matmul/hvx_gemv/choices.h"

namespace hexloom::HEXLOOM_ISA {

/// Some strips of a task's weights, or some columns of them. It is small, so that a copy of it
/// needs no call.
///
/// A task makes a pass over its strips for each matrix that it multiplies: both of a pair, or each
/// expert of a mixture. Choices of the same expert share a pass, which the first of them leads.
struct alignas(8) Chunk {
    uint32_t command;
    const MatMulPart* part; ///< whose output the task writes
    uint32_t left;          ///< the task's first column of that output
    uint32_t first_column;
    uint32_t at; ///< in the ring
    uint32_t bytes;
    CopyTicket ticket;

    Choice choices[most_shared_choices]; ///< of a routed GEMV
    uint16_t blocks;
    uint8_t choice_count; ///< 0 if another task has this one's choice
    uint8_t pass;         ///< 1 for the second of a pair
    uint8_t first_strip;  ///< in the task
    uint8_t strips;       ///< 0 where there is no expert
    uint8_t rows;         ///< of each strip; only one that is alone has fewer than 32
    Type type;
    bool starts_task;
    bool ends_task;
    bool copied; ///< by DMA, with the ticket
};

class WeightQueue {
public:
    /// With a `thief`, the queue takes what is left of the other workers' tasks of that one
    /// command, through the plan's spare region.
    WeightQueue(Run& run, Worker& worker, Call* thief = nullptr)
        : run_(run), worker_(worker), thief_(thief) {}
    WeightQueue(const WeightQueue&) = delete;
    WeightQueue& operator=(const WeightQueue&) = delete;
    /// Only a batch that fails leaves copies in flight.
    ~WeightQueue() {
        for (; !empty(); pop()) {
            front();
        }
    }

    /// Starts copies until the ring is full. The worker is in command `current`. Another op's own
    /// copies would wait behind them, so ahead of one it stops at the plan's `queue_bytes`.
    void fill(uint32_t current);

    /// Whether the oldest chunk is one of this command's.
    [[nodiscard]] bool holds(uint32_t command) const {
        return !empty() && chunks_[popped_ % capacity].command == command;
    }
    /// Waits for the oldest chunk.
    const Chunk& front() {
        const Chunk& chunk = chunks_[popped_ % capacity];
        if (chunk.copied) {
            run_.platform->finish_copy(worker_, chunk.ticket);
        }
        return chunk;
    }
    void pop() { queued_bytes_ -= chunks_[popped_++ % capacity].bytes; }
    [[nodiscard]] const uint8_t* tiles_of(const Chunk& chunk) const { return ring_ + chunk.at; }

private:
    static constexpr uint32_t capacity = 32;

    [[nodiscard]] bool empty() const { return pushed_ == popped_; }
    uint32_t lead_bytes();
    bool claim_task(uint32_t current);
    [[nodiscard]] bool may_enter(const Call& call, uint32_t current) const;
    void start_task(const Call& call, uint32_t task);
    bool start_pass(const Call& call);
    void measure();
    [[nodiscard]] bool find_room();
    void push();
    void advance();

    Run& run_;
    Worker& worker_;
    Call* thief_;

    Chunk chunks_[capacity];
    uint32_t pushed_ = 0;
    uint32_t popped_ = 0;
    uint32_t queued_bytes_ = 0;
    uint8_t* ring_ = nullptr;
    Region region_;        ///< of the ring
    uint32_t head_ = 0;    ///< where the newest chunk ends
    uint32_t command_ = 0; ///< the first that may have tasks left for this queue
    uint32_t passed_ = 0;  ///< the last before that which is no GEMV
    uint32_t sort_ = 0;    ///< no command from there up to this one sorts
    /// While the worker is in this command, there is no further task to claim.
    uint32_t stopped_in_ = UINT32_MAX;

    // The task at hand, and its next chunk.
    bool in_task_ = false;
    const MatmulGemvKernel* params_ = nullptr;
    Chunk next_{};
    uint32_t passes_ = 0; ///< that are left
    Choice choice_{};
    uint32_t chunk_strips_ = 0;
    uint32_t chunk_columns_ = 0;
    const uint8_t* weights_ = nullptr; ///< the pass's first strip; null if its slot is skipped
    size_t row_stride_ = 0;
    bool is_clean_ = false;
    uint32_t block_shift_ = 0;
    uint32_t tile_bytes_ = 0; ///< of a strip's block, or of its column of floats
    uint32_t pitch_ = 0;      ///< of those in the ring
    uint32_t rows_ = 0;
    uint32_t columns_ = 0;

    SharedChoices shared_;
    uint32_t shared_for_ = UINT32_MAX; ///< a command
};

} // namespace hexloom::HEXLOOM_ISA
