#include "batch/address_window.h"

#include <gtest/gtest.h>

#include <map>
#include <memory>
#include <vector>

namespace hexloom::address_window_test {
namespace {

/// Gives the lowest free addresses of a space, as a system would.
struct Space {
    uint32_t end;
    std::map<uint32_t, Mapping> taken;
    int swaps = 0;

    uint32_t map(int32_t descriptor, uint32_t bytes) {
        uint32_t address = 1;
        for (const auto& [start, mapping] : taken) {
            address = address + bytes > start ? start + mapping.bytes : address;
        }
        if (address + bytes > end + 1) {
            return 0;
        }
        taken[address] = {descriptor, address, bytes};
        return address;
    }
    void unmap(const Mapping& mapping) { swaps += static_cast<int>(taken.erase(mapping.address)); }
};

struct Used {
    int32_t descriptor;
    uint64_t bytes = 10;
    uint32_t address = 0;
};

class Window : public testing::Test {
protected:
    Window() { window->set_room(space.end); }

    bool bring(std::vector<Used> batch) {
        const bool fits = window->bring(space, batch.data(), static_cast<uint32_t>(batch.size()));
        for (size_t i = 0; fits && i < batch.size(); ++i) {
            EXPECT_EQ(space.taken.at(batch[i].address).descriptor, batch[i].descriptor);
        }
        return fits;
    }

    /// Gives the swaps of a token whose weights have these descriptors. 0 is its cache.
    int sweep(int32_t first, int32_t count) {
        space.swaps = 0;
        for (int32_t weights = first; weights < first + count; ++weights) {
            EXPECT_TRUE(bring({{0}, {weights}}));
        }
        return space.swaps;
    }

    Space space{60};
    std::unique_ptr<AddressWindow> window = std::make_unique<AddressWindow>();
};

TEST_F(Window, SwapsLittleMoreThanWhatDoesNotFit) {
    sweep(1, 8);
    for (int token = 0; token < 40; ++token) {
        EXPECT_LE(sweep(1, 8), 8 - 5 + 1);
    }
}

TEST_F(Window, GivesTheRoomOfAnIdleModelToOneThatRuns) {
    sweep(1, 5);
    for (int token = 0; token < 40; ++token) {
        sweep(10, 5);
    }
    EXPECT_EQ(sweep(10, 5), 0);
}

TEST_F(Window, MapsAllAgainWhenTheRoomIsInPieces) {
    ASSERT_TRUE(bring({{1, 20}, {2, 20}, {3, 20}}));
    EXPECT_TRUE(bring({{2, 20}, {4, 40}}));
    EXPECT_FALSE(bring({{2, 20}, {5, 41}}));
    EXPECT_TRUE(bring({{6, 60}}));
}

} // namespace
} // namespace hexloom::address_window_test
