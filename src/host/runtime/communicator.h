#pragma once

// A communicator sums a tensor over the streams of several devices. ggml asks for that between two
// graphs, and the residual add is the first op of the second. So an all-reduce is deferred, and
// planned as the first op of each stream's next graph; it runs alone if anyone looks before then.

#include "batch/ops/collective.h"
#include "host/runtime/output_head.h"

namespace hexloom {

/// One rank's tensor.
struct Share {
    Buffer* buffer = nullptr;
    View view; ///< its offset is that in the buffer
    std::string name;
    bool empty = false; ///< it has not been computed, and counts as zeros
    /// Covers what the importer will go by for BoundGraph::consumed_sum.
    Hash key;
};

class Communicator {
public:
    /// Refuses streams that cannot share memory, or would round differently. The caller gives them
    /// their graphs in this order.
    static Result<std::unique_ptr<Communicator>> make(const std::vector<Stream*>& streams);
    explicit Communicator(const std::vector<Stream*>& streams);
    /// Before any of its streams.
    ~Communicator();

    /// Replaces each share by the sum of all. After an Error nothing has been done.
    Result<> all_reduce(std::vector<Share> shares);

    [[nodiscard]] bool is_last(const Stream& stream) const {
        return ranks_.back().stream == &stream;
    }

    // The rest needs the team's lock.

    /// Whether an all-reduce must go in front of a stream's next graph.
    bool is_due(const Stream& stream);
    /// Plans the graph with that all-reduce. The jobs are queued when every rank has one.
    Result<> queue_with_sum(Stream& stream, Hash key, const ImportGraph& import);
    /// Queues an all-reduce that is due, with no graph.
    void flush();
    /// Ends all work after a failure, so that the next all-reduce starts in step.
    void reset();
    /// From any thread, while work is queued.
    void give_up() const;

private:
    struct Rank {
        Stream* stream;
        std::optional<Share> due;
        std::optional<Job> held;
    };

    Rank& rank_of(const Stream& stream);
    void finish() const;
    Result<> make_room(uint64_t bytes);
    void prepend_sum(uint32_t rank, BoundGraph& bound) const;

    std::vector<Rank> ranks_;
    std::vector<DetachedHead> heads_; ///< of the held jobs
    HeadRunner head_runner_;
    SharedDevice& first_;
    std::unique_ptr<Buffer> mailbox_;
    uint64_t slot_bytes_ = 0;
    AllReduceOp params_; ///< of the all-reduce that is due, but for the rank and the operands
};

} // namespace hexloom
