#pragma once

// Tokens that have chosen the same expert share one copy of its weights.

#include "batch/plans/hvx_gemv.h"
#include "device/exec/call.h"

namespace hexloom::HEXLOOM_ISA {

/// One of the experts that a token has chosen.
struct Choice {
    uint8_t token;
    uint8_t slot;
};

HEXLOOM_INLINE uint32_t expert_of(const Tensor& ids, Choice choice) {
    return *reinterpret_cast<const uint32_t*>(ids.row(choice.token) + choice.slot * ids.stride(0));
}

/// Groups of up to `most_shared_choices`. The first of a group leads it.
class SharedChoices {
public:
    void find(const Tensor& ids) {
        struct Open {
            uint16_t leader;
            uint16_t last;
        } open[most_gemv_experts];
        constexpr uint16_t none = UINT16_MAX;
        const auto each = [&, slots = ids.shape(0)](const auto& use) HEXLOOM_LAMBDA {
            for (uint32_t token = 0, i = 0; token < ids.shape(1); ++token) {
                for (uint32_t slot = 0; slot < slots; ++slot, ++i) {
                    const Choice choice{static_cast<uint8_t>(token), static_cast<uint8_t>(slot)};
                    if (const uint32_t expert = expert_of(ids, choice);
                        expert < most_gemv_experts) {
                        use(static_cast<uint16_t>(i), choice, open[expert]);
                    } else {
                        sizes_[i] = 1;
                    }
                }
            }
        };
        each([](uint16_t, Choice, Open& group) HEXLOOM_LAMBDA { group.leader = none; });
        each([&](uint16_t i, Choice choice, Open& group) HEXLOOM_LAMBDA {
            sizes_[i] = 0;
            if (group.leader == none || sizes_[group.leader] == most_shared_choices) {
                group.leader = i;
            } else {
                followers_[group.last] = choice;
            }
            group.last = i;
            ++sizes_[group.leader];
        });
    }

    /// Lists the group that a choice leads, and returns its size: 0 if it leads none.
    uint8_t list(Choice choice, uint32_t slots, Choice* group) const {
        const uint8_t size = sizes_[choice.token * slots + choice.slot];
        group[0] = choice;
        for (uint32_t i = 1; i < size; ++i) {
            group[i] = choice = followers_[choice.token * slots + choice.slot];
        }
        return size;
    }

private:
    Choice followers_[most_gemv_choices];
    uint8_t sizes_[most_gemv_choices];
};

} // namespace hexloom::HEXLOOM_ISA
