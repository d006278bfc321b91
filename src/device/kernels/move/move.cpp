#include "batch/plans/move.h"

#include "device/exec/kernel.h"
#include "device/kernels/layout/tile.h"
#include "device/kernels/quant/convert.h"
#include "device/kernels/rows/program.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// Along axis 0, in blocks.
uint32_t extent(const Tensor& tensor, int axis) {
    return axis == 0 ? tensor.shape(0) / info(tensor.type()).block : tensor.shape(axis);
}

class Mover {
public:
    Mover(const Call& call, uint32_t part) : call_(call), part_(part) {}

    void move(uint32_t tile) const {
        if (params_.kind == MoveKind::Flat) {
            move_flat(tile * grid_.tile[0]);
            return;
        }
        uint32_t first[4];
        uint32_t count[4];
        for (int i = 0; i < 4; ++i) {
            const Span own =
                take_block(tile, i < 2 ? grid_.tile[i] : 1, extent(to_, grid_.axes[i]));
            first[grid_.axes[i]] = own.first;
            count[i] = own.count;
        }
        const auto corner = [&](const Tensor& tensor) {
            return tensor.row(first[1], first[2], first[3]) + first[0] * tensor.stride(0);
        };
        const uint8_t* axes = grid_.axes;
        if (params_.kind == MoveKind::Copy) {
            copy_tile(bytes_, {corner(from_), from_.stride(axes[0]), from_.stride(axes[1])},
                      {corner(to_), to_.stride(axes[0]), to_.stride(axes[1])}, count[0], count[1]);
            return;
        }
        // Rows go together for as long as their sources are neighbours, one row, or none.
        while (count[1] > 0) {
            const uint32_t rows = move_shifted(first, count[0], count[1], corner(to_));
            first[1] += rows;
            count[1] -= rows;
        }
    }

private:
    /// Where some indices lie in the source, and for how many of `count` that goes on unbroken.
    struct Stretch {
        bool inside;
        uint32_t first;
        uint32_t count;
    };

    [[nodiscard]] Stretch stretch(int axis, uint32_t index, uint32_t count) const {
        if (!from_) {
            return {false, 0, count};
        }
        const auto size = static_cast<int32_t>(extent(from_, axis));
        int32_t at = static_cast<int32_t>(index) - params_.shift[axis];
        if (params_.kind == MoveKind::Wrap) {
            if (size == 1) {
                return {true, 0, count};
            }
            at = at % size + (at % size < 0 ? size : 0);
        }
        if (params_.kind == MoveKind::Reflect && (at < 0 || at >= size)) {
            return {true, static_cast<uint32_t>(at < 0 ? -at : size - 1 - (at - size + 1)), 1};
        }
        if (at < 0 || at >= size) {
            return {false, 0, at < 0 ? smaller(count, static_cast<uint32_t>(-at)) : count};
        }
        return {true, static_cast<uint32_t>(at), smaller(count, static_cast<uint32_t>(size - at))};
    }

    /// Returns the number of rows that it did.
    uint32_t move_shifted(const uint32_t* first, uint32_t columns, uint32_t rows,
                          uint8_t* to) const {
        const Stretch down = stretch(1, first[1], rows);
        const Stretch plane = stretch(2, first[2], 1);
        const Stretch volume = stretch(3, first[3], 1);
        const bool inside = down.inside && plane.inside && volume.inside;
        const auto step = [&](int axis) {
            return extent(from_, axis) > 1 ? from_.stride(axis) : 0;
        };
        for (uint32_t done = 0; done < columns;) {
            const Stretch across =
                inside ? stretch(0, first[0] + done, columns - done) : Stretch{false, 0, columns};
            Grid<const void*> from{params_.filler, 0, 0};
            if (across.inside) {
                from = {from_.row(down.first, plane.first, volume.first) + across.first * step(0),
                        step(0), step(1)};
            }
            copy_tile(bytes_, from, {to + done * to_.stride(0), to_.stride(0), to_.stride(1)},
                      across.count, down.count);
            done += across.count;
        }
        return down.count;
    }

    void move_flat(uint32_t element) const {
        const uint32_t* shape = to_.desc->shape;
        const uint32_t total = shape[0] * shape[1] * shape[2] * shape[3];
        const uint32_t end = element + smaller(grid_.tile[0], total - element);
        const auto find = [&](const Tensor& tensor) {
            const uint32_t column = element % tensor.shape(0);
            return position_of(element / tensor.shape(0), tensor.desc->shape, column,
                               tensor.shape(0) - column);
        };
        while (element < end) {
            const Position source = find(from_);
            const Position target = find(to_);
            const uint32_t count = smaller(end - element, smaller(source.count, target.count));
            const uint8_t* from = address_of(from_, source);
            uint8_t* to = address_of(to_, target);
            if (from_.type() == to_.type()) {
                copy_tile(bytes_, {from, from_.stride(0), 0}, {to, to_.stride(0), 0},
                          count / info(to_.type()).block, 1);
            } else {
                auto* floats = call_.scratch(params_.floats);
                to_floats(from_.type(), from, from_.stride(0), count, floats,
                          call_.codebook(from_));
                from_floats(to_.type(), floats, count, to, to_.stride(0));
            }
            element += count;
        }
    }

    const Call& call_;
    uint32_t part_;
    const MoveKernel& params_ = call_.params<MoveKernel>();
    const MoveGrid& grid_ = params_.grids[part_];
    Tensor from_ = call_.tensor(params_.parts[part_].from);
    Tensor to_ = call_.tensor(params_.parts[part_].to);
    uint32_t bytes_ = info(to_.type()).bytes;
};

} // namespace

template <> void kernel<MoveKernel>(Call& call) {
    const auto& params = call.params<MoveKernel>();
    for (uint32_t task = 0; call.next(task);) {
        uint32_t part = call.phase();
        if (task >= params.grids[part].tasks()) {
            task -= params.grids[part++].tasks();
        }
        const Mover mover(call, part);
        const MoveGrid& grid = params.grids[part];
        const auto [first, count] = block_of(task, grid.tiles_per_task, grid.tiles);
        for (uint32_t i = 0; i < count; ++i) {
            mover.move(first + i);
        }
    }
}

} // namespace hexloom::HEXLOOM_ISA
