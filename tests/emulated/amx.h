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

    template <int Tile> static void zero() {
        require(rows(Tile) > 0);
        std::memset(state().tiles[Tile], 0, sizeof state().tiles[Tile]);
    }
    template <int Tile> static void load(const void* from, size_t stride) {
        zero<Tile>();
        for (size_t row = 0; row < rows(Tile); ++row) {
            std::memcpy(state().tiles[Tile][row], static_cast<const uint8_t*>(from) + row * stride,
                        row_bytes(Tile));
        }
    }
    template <int Tile> static void store(void* to, size_t stride) {
        require(rows(Tile) > 0);
        for (size_t row = 0; row < rows(Tile); ++row) {
            std::memcpy(static_cast<uint8_t*>(to) + row * stride, state().tiles[Tile][row],
                        row_bytes(Tile));
        }
    }

    template <int Sums, int Left, int Right, bool SignedRight> static void multiply() {
        static_assert(Sums != Left && Sums != Right && Left != Right);
        require(rows(Sums) > 0 && rows(Sums) == rows(Left) && row_bytes(Sums) == row_bytes(Right) &&
                row_bytes(Left) == 4 * rows(Right));
        auto& tiles = state().tiles;
        for (size_t row = 0, depth = row_bytes(Left); row < rows(Sums); ++row) {
            for (size_t at = 0; at < row_bytes(Sums); at += 4) {
                uint32_t sum = 0;
                std::memcpy(&sum, &tiles[Sums][row][at], 4);
                for (size_t k = 0; k < depth; ++k) {
                    const uint8_t right = tiles[Right][k / 4][at + k % 4];
                    sum += static_cast<int8_t>(tiles[Left][row][k]) *
                           (SignedRight ? static_cast<int8_t>(right) : right);
                }
                std::memcpy(&tiles[Sums][row][at], &sum, 4);
            }
        }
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
    static size_t rows(int tile) { return state().config.rows[tile]; }
    static size_t row_bytes(int tile) {
        require(state().config.row_bytes[tile] % 4 == 0);
        return state().config.row_bytes[tile];
    }
};

} // namespace hexloom::emulated
