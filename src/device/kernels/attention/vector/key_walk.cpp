#include "device/kernels/attention/vector/key_walk.h"

namespace hexloom::HEXLOOM_ISA {

const uint8_t* KeyBlock::masked_by(const uint8_t* row, uint16_t* buffer) const {
    if (first_cell != no_cell) {
        return row + size_t{first_cell} * 2;
    }
    for (uint32_t i = 0; i < count; ++i) {
        buffer[i] = i < padding ? masked_half : read_as<uint16_t>(row + size_t{cells[i]} * 2);
    }
    return reinterpret_cast<const uint8_t*>(buffer);
}

KeyWalk::KeyWalk(const Attention& attention, uint32_t token, uint32_t last_token, uint32_t sequence,
                 uint32_t segment)
    : attention_(attention), token_(token), sequence_(sequence) {
    const AttentionParams& params = attention.params;
    const KeyRanks ranks = attention.ranks_of(token, sequence);
    scattered_ = ranks.first_cell == no_cell;
    slot_to_cell_ = ranks.first_cell - ranks.first_slot;
    slot_ = ranks.first_slot;
    end_slot_ = attention.ranks_of(last_token, sequence).end_slot;
    if (segment != all_segments) {
        const uint32_t start = slot_ - slot_ % slot_period + segment * params.segment_keys;
        slot_ = larger(slot_, start);
        end_slot_ = start + smaller(params.segment_keys, end_slot_ - start);
    }
    if (scattered_) {
        const uint8_t* marks = attention.ranks.repeated_row(token, 0, sequence) + sizeof ranks;
        order_ = reinterpret_cast<const uint32_t*>(attention.order.repeated_row(0, 0, sequence));
        place_ = read_as<uint32_t>(marks + (segment == all_segments ? 0 : size_t{segment} * 4));
    }
    const uint32_t block_start = slot_ - slot_ % params.key_block;
    block_end_ = block_start + params.key_block;
    blocks_ = ceil_div(end_slot_ - block_start, params.key_block);
}

void KeyWalk::next(KeyBlock& block) {
    const uint32_t end = smaller(block_end_, end_slot_);
    block.padding = slot_ % 4;
    block.first_slot = slot_ - block.padding;
    block.count = end - block.first_slot;
    block.first_cell = slot_ + slot_to_cell_;
    block.spacing = 1;
    if (scattered_ || block.padding > 0) {
        uint32_t* cells = block.cells;
        uint32_t gaps = block.padding;
        for (uint32_t i = block.padding; i < block.count; ++i) {
            cells[i] = next_cell(block.first_slot + i);
            gaps |= cells[i] - (cells[block.padding] + i);
        }
        for (uint32_t i = 0; i < block.padding; ++i) {
            cells[i] = cells[block.padding];
        }
        block.first_cell = gaps == 0 ? cells[0] : no_cell;
        const uint32_t last = cells[block.count - 1];
        if (has_line_prefetch && last > cells[0]) {
            block.spacing = ceil_div(last - cells[0], block.count);
        }
    }
    slot_ = end;
    block_end_ += attention_.params.key_block;
}

inline uint32_t KeyWalk::next_cell(uint32_t slot) {
    if (!scattered_) {
        return slot + slot_to_cell_;
    }
    while (slot >= token_end_) {
        token_end_ = attention_.ranks_of(token_, sequence_).end_slot;
        mask_ = attention_.mask_row(token_++, 0, sequence_);
    }
    while (is_masked(mask_, order_[place_])) {
        ++place_;
    }
    return order_[place_++];
}

} // namespace hexloom::HEXLOOM_ISA
