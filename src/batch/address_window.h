#pragma once

// Which buffers an NPU's process has mapped. Its addresses have 32 bits, so those of a large model
// take turns. The device does the mapping, and the planner follows the same rules to count it.
//
// Each token reads the weights in the same order, so the buffer that was used last is needed last.
// That one makes room, and the others keep their places. Only a buffer that has been idle for
// long, as another model's is, goes before it.

#include <stdint.h>

namespace hexloom {

struct Mapping {
    int32_t descriptor;
    uint32_t address;
    uint32_t bytes;
    uint64_t batch; ///< the last that used it
    uint64_t maps;  ///< that had been made by then
};

/// A Mapper has `uint32_t map(int32_t descriptor, uint32_t bytes)`, which gives 0 on failure, and
/// `void unmap(const Mapping&)`. All zeros is an empty window.
class AddressWindow {
public:
    void set_room(uint64_t bytes) { room_ = bytes; }

    /// Maps a batch's buffers, and sets the `address` of each from its `descriptor` and `bytes`.
    /// The result is false if they do not fit.
    template <class Mapper, class Buffer>
    bool bring(Mapper& mapper, Buffer* buffers, uint32_t count) {
        if (bring_once(mapper, buffers, count)) {
            return true;
        }
        while (count_ > 0) { // the room may be in pieces
            remove(mapper, mappings_[0]);
        }
        return bring_once(mapper, buffers, count);
    }

    template <class Mapper> void forget(Mapper& mapper, int32_t descriptor) {
        if (Mapping* mapping = find(descriptor)) {
            remove(mapper, *mapping);
        }
    }

private:
    static constexpr uint32_t most_mappings = 2048;
    /// A model that is this many times the window maps about as many windows between two uses of
    /// a buffer.
    static constexpr uint32_t idle_windows = 8;

    Mapping* find(int32_t descriptor) {
        for (uint32_t i = 0; i < count_; ++i) {
            if (mappings_[i].descriptor == descriptor) {
                return &mappings_[i];
            }
        }
        return nullptr;
    }

    template <class Mapper> void remove(Mapper& mapper, Mapping& mapping) {
        mapper.unmap(mapping);
        room_ += mapping.bytes;
        mapping = mappings_[--count_];
    }

    /// False if this batch needs all that is mapped.
    template <class Mapper> bool make_room(Mapper& mapper) {
        Mapping* chosen = nullptr;
        for (Mapping* each = mappings_; each < mappings_ + count_; ++each) {
            if (each->batch == batch_) {
                continue;
            }
            if (maps_ - each->maps > uint64_t{idle_windows} * count_) {
                chosen = each;
                break;
            }
            chosen = chosen == nullptr || each->batch > chosen->batch ? each : chosen;
        }
        if (chosen != nullptr) {
            remove(mapper, *chosen);
        }
        return chosen != nullptr;
    }

    template <class Mapper> Mapping* add(Mapper& mapper, int32_t descriptor, uint32_t bytes) {
        do {
            const bool fits = bytes <= room_ && count_ < most_mappings;
            if (const uint32_t address = fits ? mapper.map(descriptor, bytes) : 0) {
                room_ -= bytes;
                return &(mappings_[count_++] = {descriptor, address, bytes, batch_, ++maps_});
            }
        } while (make_room(mapper));
        return nullptr;
    }

    template <class Mapper, class Buffer>
    bool bring_once(Mapper& mapper, Buffer* buffers, uint32_t count) {
        ++batch_;
        for (uint32_t i = 0; i < count; ++i) {
            if (Mapping* mapping = find(buffers[i].descriptor)) {
                mapping->batch = batch_;
                mapping->maps = maps_;
            }
        }
        for (uint32_t i = 0; i < count; ++i) {
            const Mapping* mapping = find(buffers[i].descriptor);
            if (mapping == nullptr) {
                mapping =
                    add(mapper, buffers[i].descriptor, static_cast<uint32_t>(buffers[i].bytes));
            }
            if (mapping == nullptr) {
                return false;
            }
            buffers[i].address = mapping->address;
        }
        return true;
    }

    Mapping mappings_[most_mappings];
    uint32_t count_;
    uint64_t room_;
    uint64_t batch_;
    uint64_t maps_;
};

} // namespace hexloom
