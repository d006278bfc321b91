#include "targets/hexagon/device/power.h"

#include "targets/hexagon/device/setup.h"
#include "targets/hexagon/device/system.h"

namespace hexloom::npu {
namespace {

/// The system keeps one set of votes for each address that it is given.
struct {
    bool corners;
    bool mips;
    bool matrix_unit;
} standing;

template <class Vote> bool cast(const Vote& vote) {
    PowerRequest request{.type = Vote::type};
    __builtin_memcpy(request.vote, &vote, sizeof vote);
    return present(HAP_power_set) && HAP_power_set(&standing, &request) == 0;
}

bool vote_for_corner(uint8_t corner) {
    const CornerVote::Corners corners{corner, corner, corner};
    return cast(CornerVote{.set_scaling = true,
                           .scaling = corner == CornerVote::no_corner,
                           .policy = CornerVote::performance_policy,
                           .set_core = true,
                           .core = corners,
                           .set_bus = true,
                           .bus = corners,
                           .set_stay_awake = true,
                           .stay_awake = corner != CornerVote::no_corner});
}

} // namespace

void vote_for_clocks(const StartRequest& request, RefusedVotes& refused) {
    if (request.highest_clocks) {
        standing.corners = vote_for_corner(CornerVote::highest_corner);
        refused.corners = !standing.corners;
    }
    if (!standing.corners) {
        standing.mips = cast(MipsVote{true, request.mips, request.mips * request.threads});
        refused.mips = !standing.mips;
    }
    if (!refused.mips) {
        refused.client_class = !cast(ClientClassVote{ClientClassVote::compute});
        refused.vector_power = !cast(VectorPowerVote{true});
    }
}

bool power_matrix_unit(bool highest_clock, RefusedVotes& refused) {
    standing.matrix_unit = cast(MatrixPowerVote{true});
    refused.matrix_power = !standing.matrix_unit;
    // Before v75 the unit runs on the core's clock, and the system refuses this vote.
    if (standing.matrix_unit && highest_clock && setup.version >= 75) {
        constexpr uint16_t top = MatrixClockVote::highest_corner;
        refused.matrix_clock =
            !cast(MatrixClockVote{.set_clock = true, .target = top, .least = top, .most = top});
    }
    return standing.matrix_unit;
}

void switch_off_matrix_unit() {
    if (standing.matrix_unit) {
        cast(MatrixPowerVote{false});
    }
    standing.matrix_unit = false;
}

void withdraw_votes() {
    switch_off_matrix_unit();
    if (standing.corners) {
        vote_for_corner(CornerVote::no_corner);
    }
    if (standing.mips) {
        cast(MipsVote{true, 0, 0});
    }
    standing = {};
}

} // namespace hexloom::npu
