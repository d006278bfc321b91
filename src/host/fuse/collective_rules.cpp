#include "host/fuse/rules.h"

namespace hexloom {

std::vector<Rewrite> all_reduce_add(const Fusing& fusing, OpId anchor) {
    std::vector<Rewrite> rewrites;
    for (const Feed& feed : feeds<AllReduceOp>(fusing, anchor)) {
        Op fused = fusing.op(feed.producer);
        auto& params = fused.as<AllReduceOp>();
        const View& sum = fused.operands[params.output];
        const View& result = sink_of(feed.consumer);
        if (params.residual.operand != no_operand || !is_one_step(feed.consumer, StepOp::Add) ||
            !source_of(feed.consumer).same_elements(sum) || !result.same_layout(sum)) {
            continue;
        }
        fused.operands[params.output] = result;
        params.residual = adopt(fused, feed.consumer, last_step(feed.consumer));
        rewrites.push_back({{feed.producer, anchor}, std::move(fused)});
    }
    return rewrites;
}

} // namespace hexloom
