#include "device/kernels/matmul/hvx_gemv/weight_queue.h"

#include "batch/plans/kernels.h"
#include "device/kernels/matmul/retile.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

bool is_gemv(const Call& call) {
    const KernelCode code = call.command().code;
    return code == code_of<MatmulGemvKernel> || code == code_of<MatmulGemvHmxKernel> ||
           code == code_of<MatmulGemvHalvesKernel>;
}

/// A routed GEMV's list of experts, or null.
const TensorDesc* experts_of(const Call& call) {
    return is_gemv(call) ? call.tensor(call.params<MatmulGemvKernel>().experts).desc : nullptr;
}

/// Leaves the remainder. The NPU divides in software, and the quotient is small.
uint32_t take_quotient(uint32_t& number, uint32_t divisor) {
    uint32_t quotient = 0;
    for (; number >= divisor; number -= divisor) {
        __asm__("" : "+r"(quotient)); // or the loop becomes a division
        ++quotient;
    }
    return quotient;
}

} // namespace

/// Works out the size of the next chunk, once for all the tries to place it.
HEXLOOM_INLINE void WeightQueue::measure() {
    const uint32_t rows = rows_ - next_.first_strip * tile_rows;
    const uint32_t strips =
        weights_ == nullptr ? 0 : larger(smaller(chunk_strips_, rows / tile_rows), 1U);
    const uint32_t blocks = smaller(chunk_columns_, columns_ - next_.first_column) >> block_shift_;
    next_.strips = static_cast<uint8_t>(strips);
    next_.rows = static_cast<uint8_t>(smaller(rows, tile_rows));
    next_.blocks = static_cast<uint16_t>(blocks);
    next_.bytes = larger(strips * blocks * pitch_, region_alignment);
}

/// The free bytes run from the head, perhaps round the end, to the oldest chunk.
HEXLOOM_INLINE bool WeightQueue::find_room() {
    if (empty()) {
        next_.at = 0;
        return true;
    }
    const uint32_t tail = chunks_[popped_ % capacity].at;
    const uint32_t at = next_.at = head_ > tail && head_ + next_.bytes > region_.bytes ? 0 : head_;
    return (at > tail || at + next_.bytes <= tail) && pushed_ - popped_ < capacity;
}

/// Starts the copy of the next chunk.
HEXLOOM_INLINE void WeightQueue::push() {
    const uint32_t strips = next_.strips;
    const uint32_t blocks = next_.blocks;
    const uint32_t block_bytes = tile_bytes_ / tile_rows;
    const size_t before = size_t{next_.first_column >> block_shift_} * block_bytes;
    uint8_t* to = ring_ + next_.at;
    next_.copied = strips > 0;
    if (strips > 0) {
        const uint8_t* from = weights_ + size_t{next_.first_strip} * tile_rows * row_stride_;
        if (is_float(next_.type)) {
            const Piece rows{from + before, strips * next_.rows, blocks * block_bytes, row_stride_,
                             is_clean_};
            next_.ticket = run_.platform->start_copy(worker_, rows, to, rows.row_bytes);
        } else if (next_.rows < tile_rows) {
            retile(next_.type, {from + before, next_.rows, blocks * block_bytes, row_stride_}, to);
            next_.copied = false;
        } else {
            // Whole strips follow one another in memory, and are one copy.
            const uint32_t together = chunk_columns_ >= columns_ ? strips : 1;
            Piece tiles{from + before * tile_rows, together * blocks, tile_bytes_, tile_bytes_,
                        true};
            uint32_t strip = 0;
            do {
                next_.ticket = run_.platform->start_copy(worker_, tiles, to, pitch_);
                tiles.data += tile_rows * row_stride_;
                to += size_t{blocks} * pitch_;
                strip += together;
            } while (strip < strips);
        }
    }
    chunks_[pushed_++ % capacity] = next_;
    head_ = next_.at + next_.bytes;
    queued_bytes_ += next_.bytes;
}

/// Before a router the bus will run out of weights whatever is queued, so a short lead loses
/// nothing, and attention gets its keys sooner.
uint32_t WeightQueue::lead_bytes() {
    constexpr uint32_t near = 8; // commands: the output projection, a norm and the router are fewer
    const uint32_t end = smaller(passed_ + near, run_.batch.header->commands);
    sort_ = larger(sort_, passed_);
    while (sort_ < end && run_.batch.commands[sort_].code != code_of<SortKernel>) {
        ++sort_;
    }
    return sort_ < end ? params_->queue_bytes / 2 : params_->queue_bytes;
}

void WeightQueue::fill(uint32_t current) {
    while (in_task_ || (current != stopped_in_ && claim_task(current))) {
        if ((passed_ > current && queued_bytes_ >= lead_bytes()) || !find_room()) {
            return;
        }
        push();
        advance();
    }
}

/// Which experts a later command takes is known only if it is in the current stage, or if the
/// current command takes the same. And an earlier op may write float weights.
bool WeightQueue::may_enter(const Call& call, uint32_t current) const {
    if (command_ == current) {
        return true;
    }
    if (!call.reads_clean() && call.params<MatmulGemvKernel>().floats != 0) {
        return false;
    }
    const TensorDesc* experts = experts_of(call);
    if (experts == nullptr) {
        return true;
    }
    uint32_t last_of_stage = current;
    while (last_of_stage < command_ && run_.batch.commands[last_of_stage].barrier_after == 0) {
        ++last_of_stage;
    }
    return last_of_stage == command_ ||
           (command_ == current + 1 && experts == experts_of(Call(run_, worker_, current)));
}

bool WeightQueue::claim_task(uint32_t current) {
    uint32_t task = 0;
    if (thief_ != nullptr) {
        command_ = current;
        if (!thief_->next(task)) {
            return false;
        }
        start_task(*thief_, task);
        return true;
    }
    for (command_ = larger(command_, current); command_ < run_.batch.header->commands; ++command_) {
        const Call call(run_, worker_, command_);
        if (!is_gemv(call)) {
            const Command& command = call.command();
            if (command.spill == no_tensor && command.scratch_bytes > region_.offset) {
                break; // it needs the ring's bytes, or no GEMV has said where they are
            }
            passed_ = command_;
        } else if (!may_enter(call, current)) {
            break;
        } else if (region_ = call.params<MatmulGemvKernel>().ring; call.claim_own(task)) {
            start_task(call, task);
            return true;
        }
    }
    stopped_in_ = current;
    return false;
}

void WeightQueue::start_task(const Call& call, uint32_t task) {
    __atomic_fetch_add(call.counter(Claimed), 1, __ATOMIC_RELAXED);
    params_ = &call.params<MatmulGemvKernel>();
    region_ = thief_ != nullptr ? params_->spare : params_->ring;
    ring_ = call.scratch<uint8_t>(region_);
    const bool small = thief_ != nullptr && params_->tiles.bytes > 0;
    chunk_strips_ = small ? 1 : params_->chunk_strips;
    chunk_columns_ = small ? params_->stolen_columns() : params_->chunk_columns;
    is_clean_ = call.reads_clean();
    next_.command = command_;
    next_.first_column = 0;
    next_.pass = 0;
    next_.starts_task = true;
    passes_ = params_->paired ? 2 : 1;
    if (const Tensor ids = call.tensor(params_->experts)) {
        if (ids.shape(1) > 1 && shared_for_ != command_) {
            shared_for_ = command_;
            shared_.find(ids);
        }
        // Tokens first, so that each worker gets as many of the choices that lead a pass.
        uint32_t choice = take_quotient(task, params_->column_tasks);
        choice_.slot = static_cast<uint8_t>(take_quotient(choice, ids.shape(1)));
        choice_.token = static_cast<uint8_t>(choice);
        passes_ = params_->mixes ? ids.shape(0) * ids.shape(1) : passes_;
    }
    const auto [part, left] = params_->columns_of(task);
    next_.part = params_->parts + part;
    next_.left = left;
    in_task_ = true;
    start_pass(call);
}

/// False if another pass does its work.
bool WeightQueue::start_pass(const Call& call) {
    const Tensor weight = call.tensor(next_.part[next_.pass].weight);
    const Tensor ids = call.tensor(params_->experts);
    uint32_t expert = 0;
    if (ids) {
        next_.choices[0] = choice_;
        next_.choice_count =
            ids.shape(1) > 1 ? shared_.list(choice_, ids.shape(0), next_.choices) : 1;
        expert = next_.choice_count > 0 ? expert_of(ids, choice_) : UINT32_MAX;
    }
    if (expert >= weight.shape(2) && expert != UINT32_MAX) {
        call.fail(Status::BadIndex);
    }
    weights_ = expert < weight.shape(2) ? weight.row(next_.left, expert) : nullptr;
    row_stride_ = weight.stride(1);
    rows_ = smaller(params_->task_columns, weight.shape(1) - next_.left);
    columns_ = weight.shape(0);
    next_.type = weight.type();
    next_.first_strip = 0;
    block_shift_ = __builtin_ctz(info(next_.type).block);
    tile_bytes_ = tile_bytes(next_.type);
    pitch_ = is_float(next_.type) ? tile_bytes_ : streamed_pitch(tile_bytes_);
    measure();
    return !ids || next_.choice_count > 0;
}

/// Moves on from the chunk just pushed: through columns, then strips, then passes.
void WeightQueue::advance() {
    next_.starts_task = false;
    next_.first_column += chunk_columns_;
    if (next_.first_column < columns_ && weights_ != nullptr) {
        measure();
        return;
    }
    next_.first_column = 0;
    next_.first_strip += next_.strips;
    if (next_.first_strip * tile_rows < rows_ && weights_ != nullptr) {
        measure();
        return;
    }
    while (--passes_ > 0) {
        const Call call(run_, worker_, command_);
        if (!params_->mixes) {
            next_.pass = 1;
        } else if (++choice_.slot == call.tensor(params_->experts).shape(0)) {
            choice_ = {static_cast<uint8_t>(choice_.token + 1), 0};
        }
        if (start_pass(call) || !params_->mixes) {
            return;
        }
    }
    chunks_[(pushed_ - 1) % capacity].ends_task = true;
    in_task_ = false;
}

} // namespace hexloom::HEXLOOM_ISA
