// Votes for power and clocks. Their numbers and offsets are written out again from the sources, so
// that a wrong one in the library shows.
//
// Faults: "refuse-corners", "refuse-hmx-power", "refuse-hmx-clock" and "refuse-votes", for all.

#include "chip/hmx.h"
#include "chip/memory.h"
#include "report.h"
#include "system/services.h"

namespace hexloom::executor {
namespace {

bool has_corners;
bool has_mips;

/// Target, least and most.
bool all_are(const uint8_t* corners, uint32_t bytes, uint8_t value) {
    bool all = true;
    for (uint32_t i = 0; i < bytes; ++i) {
        all = all && corners[i] == value;
    }
    return all;
}

bool vote_for_corners(const uint8_t* vote) {
    const auto both_are = [&](uint8_t corner) {
        return all_are(vote + 12, 3, corner) && all_are(vote + 32, 3, corner);
    };
    if (vote[0] != 1 || vote[2] != 0x10 || vote[8] != 1 || vote[28] != 1 || vote[76] != 1 ||
        !(both_are(255) || both_are(0)) || (vote[77] != 0) != both_are(255)) {
        complain("a vote for corners is malformed");
    }
    has_corners = both_are(255);
    if ((vote[1] != 0) == has_corners) {
        complain("the clock's scaling is not off for just as long as the highest corners stand");
    }
    record(has_corners ? "highest core and bus clocks" : "clocks withdrawn");
    return true;
}

bool vote_for_matrix_clock(const uint8_t* vote) {
    if (timing.version < 75) {
        complain("a vote for the HMX clock, which this version lacks");
        return false;
    }
    if (vote[2] != 1 || !all_are(vote + 4, 6, 255) || vote[10] != 0) {
        complain("a vote for the HMX clock is malformed");
    }
    record("highest HMX clock");
    return true;
}

bool accept(uint8_t type, const uint8_t* vote) {
    if (type != 1 && type != 12 && vote[0] != 0 && !has_corners && !has_mips) {
        complain("a vote with no request for performance, which slows the core");
    }
    switch (type) {
    case 1:
        has_mips = vote[0] == 1 && reinterpret_cast<const uint32_t*>(vote)[1] != 0;
        record(has_mips ? "MIPS" : "MIPS withdrawn");
        return true;
    case 2: return vote[0] == 1;
    case 3: return vote[0] == 4;
    case 12: return !has_fault("refuse-corners") && vote_for_corners(vote);
    case 13:
        hmx::has_power = vote[0] == 1 && !has_fault("refuse-hmx-power");
        return !has_fault("refuse-hmx-power");
    case 14: return !has_fault("refuse-hmx-clock") && vote_for_matrix_clock(vote);
    default: return false;
    }
}

uint32_t set_power(uint32_t client, uint32_t request) {
    const uint8_t* bytes = readable(request, 88, false);
    return client != 0 && !has_fault("refuse-votes") && accept(bytes[0], bytes + 8) ? 0 : -3;
}

} // namespace

void audit_votes() {
    if (has_corners || has_mips || hmx::has_power) {
        complain("the process ends with votes standing");
    }
}

Services power_services() { return {{"HAP_power_set", set_power}}; }

} // namespace hexloom::executor
