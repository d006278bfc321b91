#pragma once

// What both phases of a round know: where its panels are, and which tokens they hold.

#include "device/kernels/matmul/hmx_gemm/gemm.h"
#include "device/kernels/matmul/routing.h"

namespace hexloom::HEXLOOM_ISA {

/// Neighbouring rows of panels whose tokens meet the same matrix.
struct TokenBlock {
    uint32_t matrix; ///< a plane of the weights, or an expert
    uint32_t first;  ///< of that matrix's tokens
    uint32_t tokens;
    uint32_t row; ///< of panels, within the round
};

class GemmRound {
protected:
    explicit GemmRound(const Call& call) : call_(call) {
        const uint32_t count = params_.round_rows * params_.chunks;
        const uint32_t slots = params_.panel_slots;
        const size_t size = params_.panel_tiles();
        for (uint32_t i = 0, owner = 0; i < count; ++owner) {
            Tile* panel = first_tile_from(call_.worker().scratches[owner] + params_.tiles.offset) +
                          params_.panels_at();
            for (const uint32_t end = smaller(count, i + slots); i < end; ++i, panel += size) {
                panels_[i] = panel;
            }
        }
    }

    [[nodiscard]] uint32_t rows_of(uint32_t tokens) const {
        return (tokens + params_.panel_tokens() - 1) >> panel_shift_;
    }
    [[nodiscard]] uint32_t columns_of(uint32_t chunk) const {
        return smaller(params_.chunk_columns, weight_shape_[0] - chunk * params_.chunk_columns);
    }
    [[nodiscard]] U32* factors_of(Tile* panel) const {
        return vectors_of(panel + params_.left_tiles());
    }

    /// Calls use(block) for some rows of this round, cut where the matrix changes.
    template <class Use> void each_block(uint32_t row, uint32_t rows, const Use& use) {
        const uint32_t base = round_ * params_.round_rows;
        const uint32_t end = base + row + rows;
        row += base;
        const uint32_t groups = ids_ ? routing_.experts_in_use() : params_.groups;
        if (!ids_ && groups > 1) {
            group_ = row / rows_of(params_.group_tokens);
            group_top_ = group_ * rows_of(params_.group_tokens);
        } else if (row < group_top_) {
            group_ = group_top_ = 0;
        }
        for (uint32_t group = group_, top = group_top_; group < groups && row < end; ++group) {
            group_ = group;
            group_top_ = top;
            const uint32_t matrix = ids_ ? routing_.expert(group) : group;
            const uint32_t tokens = ids_ ? routing_.pair_count(matrix) : params_.group_tokens;
            const uint32_t stop = smaller(end, top + rows_of(tokens));
            while (row < stop) {
                const uint32_t some = smaller(params_.block_rows, stop - row);
                const uint32_t first = (row - top) << panel_shift_;
                use(TokenBlock{matrix, first, smaller(some << panel_shift_, tokens - first),
                               row - base});
                row += some;
            }
            top += rows_of(tokens);
        }
    }

    /// The output rows of some of a matrix's tokens. `room` takes their list, if they need one.
    TokenRows output_rows(uint32_t matrix, uint32_t first, uint32_t count, uint32_t* room) const {
        if (ids_) {
            return {.count = count, .list = routing_.pairs(matrix) + first};
        }
        if (params_.groups == 1) {
            return {count, first};
        }
        const PlaneRows rows(shape_, weight_shape_, matrix);
        if (rows.are_neighbours(first, count)) {
            return {count, rows[first]};
        }
        for (uint32_t i = 0; i < count; ++i) {
            room[i] = rows[first + i];
        }
        return {.count = count, .list = room};
    }

    const Call& call_;
    const GemmParams& params_ = call_.params<GemmParams>();
    Tensor ids_ = call_.tensor(params_.experts);
    /// Of the outputs, but for their width.
    const uint32_t* shape_ = call_.tensor(params_.parts[0].output).desc->shape;
    const uint32_t* weight_shape_ = call_.tensor(params_.parts[0].weight).desc->shape;
    Routing routing_{ids_ ? call_.workspace() : nullptr, weight_shape_[2]};
    uint32_t panel_shift_ = __builtin_ctz(params_.panel_tokens());
    Tile* panels_[max_gemm_panels]; ///< [chunk][row]

private:
    uint32_t round_ = (call_.phase() - (ids_ ? 1 : 0)) / 2;
    // The matrix that was looked at last, and its first row of panels.
    uint32_t group_ = 0;
    uint32_t group_top_ = 0;
};

/// Runs a task that packs, and all others that the worker gets.
void pack_panels(Call& call, uint32_t task);

} // namespace hexloom::HEXLOOM_ISA
