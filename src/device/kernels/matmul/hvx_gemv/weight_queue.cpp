#include "device/kernels/matmul/hvx_gemv/weight_queue.h"

#include "batch/plans/kernels.h"
#include "device/kernels/matmul/retile.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

bool is_gemv(const Call& call) {
    const KernelCode code = call.command().code;
    return code == code_of<MatmulGemvKernel> || code == code_of<MatmulGemvHmxKernel>;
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

void WeightQueue::fill(uint32_t current) {
    while (in_task_ || claim_task(current)) {
        if ((passed_ > current && queued_bytes_ >= params_->queue_bytes) || !push()) {
            return;
        }
        advance();
    }
}

/// Which experts a later command takes is known only if the current one takes the same.
bool WeightQueue::may_enter(const Call& call, uint32_t current) const {
    const TensorDesc* experts = experts_of(call);
    return experts == nullptr || command_ == current ||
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
                return false; // it needs the ring's bytes, or no GEMV has said where they are
            }
            passed_ = command_;
        } else if (!may_enter(call, current)) {
            return false;
        } else if (region_ = call.params<MatmulGemvKernel>().ring; call.claim_own(task)) {
            start_task(call, task);
            return true;
        }
    }
    return false;
}

void WeightQueue::start_task(const Call& call, uint32_t task) {
    params_ = &call.params<MatmulGemvKernel>();
    region_ = thief_ != nullptr ? params_->spare : params_->ring;
    ring_ = call.scratch<uint8_t>(region_);
    const bool small = thief_ != nullptr && params_->tiles.bytes > 0;
    chunk_strips_ = small ? 1 : params_->chunk_strips;
    chunk_columns_ = small ? params_->stolen_columns() : params_->chunk_columns;
    next_ = {.command = command_, .starts_task = true};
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
    return !ids || next_.choice_count > 0;
}

/// Places the next chunk in the ring and starts its copy. False if there is no room.
bool WeightQueue::push() {
    const Type type = next_.type;
    const int block_shift = __builtin_ctz(info(type).block);
    const uint32_t rows = rows_ - next_.first_strip * tile_rows;
    const uint32_t strips =
        weights_ == nullptr ? 0 : larger(smaller(chunk_strips_, rows / tile_rows), 1U);
    const uint32_t blocks = smaller(chunk_columns_, columns_ - next_.first_column) >> block_shift;
    const uint32_t tile = tile_bytes(type);
    const uint32_t pitch = streamed_pitch(tile);
    const uint32_t bytes = larger(strips * blocks * pitch, region_alignment);

    // The free bytes run from the head, perhaps round the end, to the oldest chunk.
    uint32_t at = 0;
    if (!empty()) {
        const uint32_t tail = chunks_[popped_ % capacity].at;
        at = head_ > tail && head_ + bytes > region_.bytes ? 0 : head_;
        if ((at <= tail && at + bytes > tail) || pushed_ - popped_ == capacity) {
            return false;
        }
    }
    if (strips > 0) {
        const uint8_t* from = weights_ + size_t{next_.first_strip} * tile_rows * row_stride_;
        const size_t before = next_.first_column >> block_shift;
        if (rows < tile_rows) {
            retile(type,
                   {from + before * info(type).bytes, rows, blocks * info(type).bytes, row_stride_},
                   ring_ + at);
        } else {
            // Whole strips follow one another in memory, and are one copy.
            const uint32_t together = chunk_columns_ >= columns_ ? strips : 1;
            for (uint32_t strip = 0; strip < strips; strip += together) {
                const Piece tiles{from + size_t{strip} * tile_rows * row_stride_ + before * tile,
                                  together * blocks, tile, tile, true};
                next_.ticket = run_.platform->start_copy(
                    worker_, tiles, ring_ + at + size_t{strip} * blocks * pitch, pitch);
            }
        }
    }
    next_.strips = static_cast<uint8_t>(strips);
    next_.blocks = static_cast<uint16_t>(blocks);
    next_.at = at;
    next_.bytes = bytes;
    next_.copied = strips > 0 && rows >= tile_rows;
    chunks_[pushed_++ % capacity] = next_;
    head_ = at + bytes;
    queued_bytes_ += bytes;
    return true;
}

/// Moves on from the chunk just pushed: through columns, then strips, then passes.
void WeightQueue::advance() {
    next_.starts_task = false;
    next_.first_column += chunk_columns_;
    if (next_.first_column < columns_ && weights_ != nullptr) {
        return;
    }
    next_.first_column = 0;
    next_.first_strip += next_.strips;
    if (next_.first_strip * tile_rows < rows_ && weights_ != nullptr) {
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
