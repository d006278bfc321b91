#include "host/runtime/communicator.h"

#include <algorithm>
#include <bit>

#include "host/runtime/fences.h"

namespace hexloom {
namespace {

constexpr uint64_t least_slot_bytes = uint64_t{64} << 10;

View bytes_of(ValueId value, uint64_t offset, uint64_t columns, uint64_t rows) {
    const Shape shape{columns, rows, 1, 1};
    return {.value = value,
            .type = Type::I8,
            .offset = offset,
            .shape = shape,
            .stride = contiguous_strides(Type::I8, shape)};
}

ValueId add_value(BoundGraph& bound, const std::string& name, Buffer* buffer, uint64_t offset,
                  uint64_t bytes) {
    const auto slot = std::ranges::find(bound.buffers, buffer) - bound.buffers.begin();
    if (slot == std::ssize(bound.buffers)) {
        bound.buffers.push_back(buffer);
        bound.graph.buffer_bytes.push_back(buffer->memory().size());
    }
    bound.graph.values.push_back(
        {.name = name, .bytes = bytes, .buffer = static_cast<uint32_t>(slot), .offset = offset});
    bound.may_be_tiled.push_back(false);
    return static_cast<ValueId>(bound.graph.values.size() - 1);
}

} // namespace

Hash Reduction::key() const {
    Hash key = share.key;
    for (const uint64_t word : {mailbox->epoch(), share.view.offset, uint64_t{params.contributors},
                                static_cast<uint64_t>(share.view.type)}) {
        key.add(word);
    }
    key.add_words(share.view.shape.data(), sizeof(Shape));
    return key;
}

Op Reduction::op(ValueId partial, ValueId sum, ValueId exchange) const {
    Op op{.name = "ALLREDUCE", .nodes = 0};
    auto& own = op.meaning.emplace<AllReduceOp>() = params;
    View view = share.view;
    view.offset = 0;
    view.value = partial;
    own.partial = share.empty ? no_operand : op.add(view, Use::Read);
    view.value = sum;
    own.output = op.add(view, Use::Write);
    own.fence.fences = op.add(bytes_of(exchange, 0, sizeof(Fences), 1), Use::Write);
    own.mailbox = op.add(bytes_of(exchange, sizeof(Fences), slot_bytes, 2 * params.fence.ranks + 1),
                         Use::Write);
    return op;
}

Results::Tensor Reduction::result() const {
    return {{share.buffer->memory().data() + share.view.offset, share.view.bytes()}, false};
}

void Reduction::prepend_to(BoundGraph& bound) const {
    bound.results.tensors.push_back(result());
    const ValueId partial =
        add_value(bound, share.name, share.buffer, share.view.offset, share.view.bytes());
    const ValueId exchange = add_value(bound, "mailbox", mailbox, 0, mailbox->memory().size());
    if (bound.consumed_sum) {
        Value& sum = bound.graph.values[*bound.consumed_sum];
        sum.is_private = true;
        sum.has_home = false; // the partial lies there
    }
    bound.graph.ops.insert(bound.graph.ops.begin(),
                           op(partial, bound.consumed_sum.value_or(partial), exchange));
}

Result<std::unique_ptr<Communicator>> Communicator::make(const std::vector<Stream*>& streams) {
    if (streams.size() < 2 || streams.size() > max_ranks) {
        return error("there are not 2 to {} devices", max_ranks);
    }
    for (Stream* stream : streams) {
        if (stream == nullptr || stream->device().team == nullptr ||
            stream->device().team != streams[0]->device().team ||
            stream->device().device->target != streams[0]->device().device->target) {
            return error("the devices are not all of one Hexloom target");
        }
        const auto same = [&](const Stream* other) {
            return other != nullptr && &other->device() == &stream->device();
        };
        if (std::ranges::count_if(streams, same) > 1 || stream->communicator() != nullptr) {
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
        const Device& device = *stream->device().device;
        stream->set_communicator(this, stream == streams[0] && !device.is_npu());
        stream->share_failures(*streams[0]);
        // ggml passes no thread count on, and the host's cores are the same for all.
        if (!device.is_npu() && stream->threads() == 0) {
            stream->set_threads(std::max<uint32_t>(device.machine(0).workers / streams.size(), 1));
        }
    }
}

Communicator::~Communicator() {
    const std::unique_lock lock = first_.lock();
    flush();
    finish();
    std::erase(first_.team->communicators, this);
    for (const Rank& rank : ranks_) {
        rank.stream->set_communicator(nullptr, false);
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
    Result<std::unique_ptr<Memory>> memory = first_.device->allocate(total);
    if (!memory) {
        return memory.error();
    }
    reset_fences(**memory);
    finish();
    mailbox_ = std::make_unique<Buffer>(std::move(*memory));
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
    const Reduction trial{shares[0], nullptr, std::max(tensor.bytes(), uint64_t{1}), params};
    if (const Result<Solution> solved = solve(trial.op(0, 0, 0), first_.device->machine(0));
        !solved) {
        return solved.error();
    }
    if (Result<> room = make_room(tensor.bytes()); !room) {
        return room;
    }
    for (uint32_t rank = 0; rank < ranks_.size(); ++rank) {
        params.fence.rank = rank;
        ranks_[rank].due = Reduction{std::move(shares[rank]), mailbox_.get(), slot_bytes_, params};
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

Result<> Communicator::queue_with_sum(Stream& stream, Hash key, const ImportGraph& import) {
    Rank& own = rank_of(stream);
    key.add(own.due->key());
    Result<Job> job = stream.make_job(key, [&] {
        Result<BoundGraph> bound = import();
        if (bound && own.due->params.may_shard) {
            detach_head(*bound);
        }
        if (bound) {
            own.due->prepend_to(*bound);
        }
        return bound;
    });
    if (!job) {
        return job.error();
    }
    const auto is_ready = [&](const Rank& rank) { return &rank == &own || rank.held; };
    const bool completes = std::ranges::all_of(ranks_, is_ready);
    for (size_t rank = 0; completes && rank < ranks_.size(); ++rank) {
        ranks_[rank].stream->device().queue->reserve();
    }
    own.held = std::move(*job);
    own.due.reset();
    heads_[&own - ranks_.data()] = {&stream, key, stream.last_head()};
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
        try {
            queued = queue_with_sum(*rank.stream, {}, [] { return Result(BoundGraph{}); });
        } catch (const std::exception&) { // NOLINT(bugprone-empty-catch): destructors come here too
        }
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
            rank.due->result().invalidate();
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
