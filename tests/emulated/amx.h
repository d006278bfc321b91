#pragma once

// A model of the AMX instructions that src/device/units/amx.h uses, after Intel's Software
// Developer's Manual. It traps where the processor would fault.

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace hexloom::emulated {

class Amx {
public:
    static void load_config(const void* from) {
        State& now = state() = {};
        if (*static_cast<const uint8_t*>(from) == 0) {
            return;
        }
        std::memcpy(&now.config, from, sizeof now.config);
        require(now.config.palette == 1);
        for (const uint8_t byte : now.config.reserved) {
            require(byte == 0);
        }
        for (int tile = 0; tile < 16; ++tile) {
            const size_t rows = now.config.rows[tile];
            const size_t bytes = now.config.row_bytes[tile];
            require(rows <= (tile < 8 ? 16 : 0) && bytes <= 64 && (rows == 0) == (bytes == 0));
        }
    }
    static void store_config(void* to) { std::memcpy(to, &state().config, sizeof(Config)); }

    static void zero(int tile) {
        require(rows(tile) > 0);
        std::memset(state().tiles[tile], 0, sizeof state().tiles[tile]);
    }
    static void load(int tile, const void* from, size_t stride) {
        zero(tile);
        for (size_t row = 0; row < rows(tile); ++row) {
            std::memcpy(state().tiles[tile][row], static_cast<const uint8_t*>(from) + row * stride,
                        row_bytes(tile));
        }
    }
    static void store(int tile, void* to, size_t stride) {
        require(rows(tile) > 0);
        for (size_t row = 0; row < rows(tile); ++row) {
            std::memcpy(static_cast<uint8_t*>(to) + row * stride, state().tiles[tile][row],
                        row_bytes(tile));
        }
    }

    static void multiply(int sums, int left, int right, bool signed_right) {
        require(sums != left && sums != right && left != right);
        require(rows(sums) > 0 && rows(sums) == rows(left) && row_bytes(sums) == row_bytes(right) &&
                row_bytes(left) == 4 * rows(right));
        auto& tiles = state().tiles;
        for (size_t row = 0, depth = row_bytes(left); row < rows(sums); ++row) {
            for (size_t at = 0; at < row_bytes(sums); at += 4) {
                uint32_t sum = 0;
                std::memcpy(&sum, &tiles[sums][row][at], 4);
                for (size_t k = 0; k < depth; ++k) {
                    const uint8_t byte = tiles[right][k / 4][at + k % 4];
                    sum += static_cast<int8_t>(tiles[left][row][k]) *
                           (signed_right ? static_cast<int8_t>(byte) : byte);
                }
                std::memcpy(&tiles[sums][row][at], &sum, 4);
            }
        }
    }

    static size_t rows(int tile) { return state().config.rows[tile]; }

    // The same as the kernels write them.
    template <int Tile> static void zero() { zero(Tile); }
    template <int Tile> static void load(const void* from, size_t stride) {
        load(Tile, from, stride);
    }
    template <int Tile> static void store(void* to, size_t stride) { store(Tile, to, stride); }
    template <int Sums, int Left, int Right, bool SignedRight> static void multiply() {
        multiply(Sums, Left, Right, SignedRight);
    }

private:
    struct Config {
        uint8_t palette;
        uint8_t reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    };
    struct State {
        Config config;
        uint8_t tiles[8][16][64];
    };

    static State& state() {
        thread_local State own{};
        return own;
    }
    static void require(bool condition) {
        if (!condition) {
            __builtin_trap();
        }
    }
    static size_t row_bytes(int tile) {
        require(state().config.row_bytes[tile] % 4 == 0);
        return state().config.row_bytes[tile];
    }
};

} // namespace hexloom::emulated
