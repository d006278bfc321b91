#include "host/runtime/communicator.h"

#include <algorithm>
#include <bit>

#include "host/runtime/failure.h"
#include "host/runtime/fences.h"

namespace hexloom {
namespace {

constexpr uint64_t least_slot_bytes = uint64_t{64} << 10;

Op all_reduce_op(AllReduceOp params, const Share& share, uint64_t slot_bytes, ValueId partial,
                 ValueId sum, ValueId mailbox) {
    Op op{.name = "ALLREDUCE", .nodes = 0};
    View view = share.view;
    view.offset = 0;
    view.value = partial;
    params.partial = share.empty ? no_operand : op.add(view, Use::Read);
    view.value = sum;
    params.output = op.add(view, Use::Write);
    params.fence.fences =
        op.add(contiguous_view(Type::I8, {sizeof(Fences), 1, 1, 1}, mailbox), Use::Write);
    View slots = contiguous_view(Type::I8, {slot_bytes, 2 * params.fence.ranks + 1, 1, 1}, mailbox);
    slots.offset = sizeof(Fences);
    params.mailbox = op.add(slots, Use::Write);
    op.meaning = params;
    return op;
}

Results::Tensor result_of(const Share& share) {
    return {{share.buffer->memory().data() + share.view.offset, share.view.bytes()}, false};
}

} // namespace

Result<std::unique_ptr<Communicator>> Communicator::make(const std::vector<Stream*>& streams) {
    if (streams.size() < 2 || streams.size() > max_ranks) {
        return error("there are not 2 to {} devices", max_ranks);
    }
    for (Stream* stream : streams) {
        if (stream == nullptr || !stream->device().queue ||
            stream->device().team != streams[0]->device().team ||
            stream->device().device->target != streams[0]->device().device->target) {
            return error("the devices are not all of one Hexloom target");
        }
        const auto same = [&](const Stream* other) {
            return other != nullptr && &other->device() == &stream->device();
        };
        if (std::ranges::count_if(streams, same) > 1 || stream->communicator != nullptr) {
            return error("{} takes part twice", stream->device().name);
        }
    }
    if (streams[0]->device().options.all_reduce == AllReduceMode::Copies) {
        return error("AR_SELECT is 0");
    }
    return std::make_unique<Communicator>(streams);
}

Communicator::Communicator(const std::vector<Stream*>& streams) : first_(streams[0]->device()) {
    for (Stream* stream : streams) {
        ranks_.push_back({stream});
        heads_.push_back({stream});
    }
    const std::unique_lock lock = first_.lock();
    finish();
    first_.team->communicators.push_back(this);
    for (Stream* stream : streams) {
        stream->communicator = this;
        stream->caller_will_wait = stream == streams[0] && !first_.device->is_npu();
        stream->share_failures(*streams[0]);
    }
}

Communicator::~Communicator() {
    const std::unique_lock lock = first_.lock();
    flush();
    finish();
    std::erase(first_.team->communicators, this);
    for (const Rank& rank : ranks_) {
        rank.stream->communicator = nullptr;
        rank.stream->caller_will_wait = false;
    }
}

Communicator::Rank& Communicator::rank_of(const Stream& stream) {
    return *std::ranges::find(ranks_, &stream, &Rank::stream);
}

void Communicator::finish() const {
    for (const Rank& rank : ranks_) {
        rank.stream->device().queue->finish();
    }
}

Result<> Communicator::make_room(uint64_t bytes) {
    if (bytes <= slot_bytes_) {
        return Done{};
    }
    const uint64_t slot = std::bit_ceil(std::max(bytes, least_slot_bytes));
    const uint64_t total = sizeof(Fences) + slot * (2 * ranks_.size() + 1);
    if (slot > max_extent || total > first_.device->machine(0).address_window / 4) {
        return error("its mailbox would take too much of the address window");
    }
    std::unique_ptr<Memory> memory = HEXLOOM_TRY(first_.device->allocate(total));
    reset_fences(*memory);
    finish();
    mailbox_ = std::make_unique<Buffer>(std::move(memory));
    slot_bytes_ = slot;
    return Done{};
}

Result<> Communicator::all_reduce(std::vector<Share> shares) {
    const View tensor = shares[0].view;
    AllReduceOp params{
        .fence = {.ranks = static_cast<uint32_t>(ranks_.size()),
                  .timeout_ms = first_.options.fence_timeout_ms(first_.device->target)},
        .may_shard = first_.options.shard_all_reduce};
    for (size_t rank = 0; rank < shares.size(); ++rank) {
        if (!shares[rank].view.same_layout(tensor)) {
            return error("its tensors differ");
        }
        params.contributors |= shares[rank].empty ? 0 : 1U << rank;
    }
    const std::unique_lock lock = first_.lock();
    flush();
    const Op trial =
        all_reduce_op(params, shares[0], std::max(tensor.bytes(), uint64_t{1}), 0, 0, 0);
    HEXLOOM_TRY(solve(trial, first_.device->machine(0)));
    HEXLOOM_TRY(make_room(tensor.bytes()));
    params_ = params;
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
        ranks_[rank].due = std::move(shares[rank]);
    }
    return Done{};
}

bool Communicator::is_due(const Stream& stream) {
    const Rank& rank = rank_of(stream);
    if (rank.held) {
        flush();
    }
    return rank.due.has_value();
}

void Communicator::prepend_sum(uint32_t rank, BoundGraph& bound) const {
    const Share& share = *ranks_[rank].due;
    bound.results.tensors.push_back(result_of(share));
    const ValueId partial =
        bound.add_value(share.name, *share.buffer, share.view.offset, share.view.bytes());
    const ValueId mailbox = bound.add_value("mailbox", *mailbox_, 0, mailbox_->memory().size());
    if (bound.consumed_sum) {
        Value& sum = bound.graph.values[*bound.consumed_sum];
        sum.is_private = true;
        sum.has_home = false; // the partial lies there
    }
    Op op = all_reduce_op(params_, share, slot_bytes_, partial,
                          bound.consumed_sum.value_or(partial), mailbox);
    op.as<AllReduceOp>().fence.rank = rank;
    bound.graph.ops.insert(bound.graph.ops.begin(), std::move(op));
}

Result<> Communicator::queue_with_sum(Stream& stream, Hash key, const ImportGraph& import) {
    Rank& own = rank_of(stream);
    const auto place = static_cast<uint32_t>(&own - ranks_.data());
    const View& view = own.due->view;
    key.add(own.due->key);
    for (const uint64_t word : {mailbox_->epoch(), view.offset, uint64_t{params_.contributors},
                                static_cast<uint64_t>(view.type)}) {
        key.add(word);
    }
    key.add_words(view.shape.data(), sizeof(Shape));
    const auto with_sum = [&]() -> Result<BoundGraph> {
        BoundGraph bound = HEXLOOM_TRY(import());
        if (params_.may_shard) {
            detach_head(bound);
        }
        prepend_sum(place, bound);
        return bound;
    };
    Job job = HEXLOOM_TRY(stream.make_job(key, with_sum));
    const auto is_ready = [&](const Rank& rank) { return &rank == &own || rank.held; };
    const bool completes = std::ranges::all_of(ranks_, is_ready);
    for (size_t rank = 0; completes && rank < ranks_.size(); ++rank) {
        ranks_[rank].stream->device().queue->reserve();
    }
    own.held = std::move(job);
    own.due.reset();
    heads_[place] = {&stream, key, stream.last_head()};
    if (completes) {
        for (Rank& rank : ranks_) {
            rank.stream->device().queue->push(std::move(*rank.held));
            rank.held.reset();
        }
        head_runner_.run(heads_);
    }
    return Done{};
}

void Communicator::flush() {
    for (Rank& rank : ranks_) {
        if (!rank.due) {
            continue;
        }
        Result<> queued = out_of_memory();
        attempt([&] { // destructors come here too
            queued = queue_with_sum(*rank.stream, {}, [] { return Result(BoundGraph{}); });
        });
        if (!queued) {
            rank.stream->keep_failure(copy_of(queued.error()));
            reset();
        }
    }
}

void Communicator::give_up() const {
    if (mailbox_) {
        break_fences(mailbox_->memory());
    }
}

void Communicator::reset() {
    finish();
    for (Rank& rank : ranks_) {
        if (rank.due) {
            result_of(*rank.due).invalidate();
        }
        if (rank.held) {
            rank.held->done(Status::NoAnswer);
        }
        rank.due.reset();
        rank.held.reset();
    }
    if (mailbox_) {
        reset_fences(mailbox_->memory());
    }
}

} // namespace hexloom
