// A descriptor's fields are as ggml's Hexagon backend fills them.
//
// Faults: "dma-drops-last-row", "dma-ends-early", "dma-cannot-write", "dma-stops-at-boundary",
// "dma-fourth-queue", "dma-wide-rows", "bypass-is-stale", and "no-dma", which ends the process.

#include "chip/dma.h"

#include <algorithm>
#include <deque>

#include "chip/memory.h"
#include "report.h"

namespace hexloom::executor::dma {
namespace {

/// A second poll within this many packets is a thread that waits.
constexpr uint32_t packets_in_a_poll_loop = 64;

uint32_t* words_at(uint32_t address) { return reinterpret_cast<uint32_t*>(device_view + address); }

struct Transfer {
    static constexpr uint32_t low_24_bits = 0xFF'FFFF;
    static constexpr uint32_t done = 1U << 31;

    uint32_t descriptor, control, from, to, row_bytes, rows = 1, from_stride = 0, to_stride = 0;
    bool has_rows, is_wide = false, source_bypass, destination_bypass;

    explicit Transfer(uint32_t address)
        : descriptor(address), control(words_at(address)[1]), from(words_at(address)[2]),
          to(words_at(address)[3]), row_bytes(control & low_24_bits),
          has_rows((control >> 24 & 3) != 0), source_bypass((control >> 29 & 1) != 0),
          destination_bypass((control >> 28 & 1) != 0) {
        const uint32_t* words = words_at(address);
        is_wide = has_rows && (words[4] & 0xFF) != 0;
        if (is_wide) {
            row_bytes = words[5] & low_24_bits;
            rows = words[5] >> 24 | (words[6] & 0xFF) << 8;
            from_stride = words[6] >> 8;
            to_stride = control & low_24_bits;
        } else if (has_rows) {
            row_bytes = words[5] & 0xFFFF;
            rows = words[5] >> 16;
            from_stride = words[6] & 0xFFFF;
            to_stride = words[6] >> 16;
        }
    }

    bool operator==(const Transfer&) const = default;

    /// Null if a chip accepts it.
    [[nodiscard]] const char* broken_rule() const {
        const bool has_known_type = timing.version >= 75 && (words_at(descriptor)[4] & 0xFF) == 9;
        return descriptor % (has_rows ? 32 : 16) != 0 ? "is not aligned"
               : (control & done) != 0                ? "is done already"
               : destination_bypass && timing.version < 73
                   ? "bypasses the cache into VTCM before v73"
               : is_wide && !has_known_type  ? "has a type that this version lacks"
               : rows == 0 || row_bytes == 0 ? "is empty"
               : has_rows && (from_stride == 0 || to_stride == 0)
                   ? "has a stride of 0, which means the largest stride"
                   : nullptr;
    }

    [[nodiscard]] uint8_t* destination(uint32_t row) const {
        return writable(to + row * to_stride, row_bytes, destination_bypass);
    }
};

struct Queue {
    std::deque<Transfer> transfers; ///< that have not arrived
    size_t complete;                ///< of those
    Ticks starts;
    uint64_t left; ///< of the transfer under way, in 1,024ths of a byte
    bool fast;
    bool progressed;
    uint64_t polled_at; ///< in its thread's packets

    [[nodiscard]] bool is_running() const { return complete < transfers.size(); }
};

std::array<Queue, threads.size()> queues;
Ticks bus_time;
Ticks lent; ///< to the cache, and not yet taken from the queues

Queue& own_queue() { return queues[self - threads.data()]; }
bool is_moving(const Queue& queue) { return queue.is_running() && queue.starts <= bus_time; }

void seed_faults(const Transfer& transfer) {
    constexpr uint32_t boundary = 256 << 10;
    const auto spoil_if = [&](bool applies, const char* fault, uint32_t first, uint32_t bytes) {
        if (applies && has_fault(fault)) {
            std::memset(device_view + first, 0x11, bytes);
        }
    };
    const uint32_t bytes = transfer.row_bytes;
    const uint32_t last_row = transfer.to + (transfer.rows - 1) * transfer.to_stride;
    const uint32_t end = last_row + bytes;
    const uint32_t beyond = std::min(end % boundary, bytes);
    const bool inward = in_vtcm(transfer.to);
    spoil_if(transfer.rows > 1, "dma-drops-last-row", last_row, bytes);
    spoil_if(bytes >= 1024, "dma-ends-early", end - 32, 32);
    spoil_if(!inward, "dma-cannot-write", transfer.to, bytes);
    spoil_if(inward && transfer.to / boundary != end / boundary, "dma-stops-at-boundary",
             end - beyond, beyond);
    spoil_if(self == &threads[4], "dma-fourth-queue", transfer.to, 1);
    spoil_if(transfer.is_wide, "dma-wide-rows", last_row, bytes);
    spoil_if(transfer.source_bypass, "bypass-is-stale", transfer.to, bytes);
}

void deliver(Queue& queue, size_t count) {
    for (; count > 0; --count, --queue.complete) {
        const Transfer& transfer = queue.transfers.front();
        if (transfer != Transfer(transfer.descriptor)) {
            fail("a DMA descriptor has changed while it was queued");
        }
        for (uint32_t row = 0; row < transfer.rows; ++row) {
            std::memmove(transfer.destination(row),
                         readable(transfer.from + row * transfer.from_stride, transfer.row_bytes,
                                  transfer.source_bypass),
                         transfer.row_bytes);
        }
        seed_faults(transfer);
        words_at(transfer.descriptor)[1] |= Transfer::done;
        queue.transfers.pop_front();
    }
}

void begin_next(Queue& queue) {
    const Transfer& transfer = queue.transfers[queue.complete];
    const uint64_t bytes = uint64_t{transfer.rows} * transfer.row_bytes;
    const bool outward = in_vtcm(transfer.from);
    queue.left = bytes << 10;
    queue.fast = transfer.source_bypass || outward;
    ++totals.descriptors;
    totals.dma_bytes += bytes;
    if (outward) {
        ++totals.outward_descriptors;
        totals.outward_bytes += bytes;
    } else if (transfer.source_bypass) {
        ++totals.bypassing_descriptors;
        totals.bypassing_bytes += bytes;
    }
}

/// True if it wakes the queue's thread.
bool complete(Queue& queue) {
    ++queue.complete;
    queue.progressed = true;
    if (queue.is_running()) {
        begin_next(queue);
    }
    Thread& thread = threads[&queue - queues.data()];
    if (thread.state != Thread::State::OnDma) {
        return false;
    }
    thread.state = Thread::State::Ready;
    thread.now = std::max(thread.now, bus_time);
    return true;
}

void append(Queue& queue, uint32_t descriptor) {
    writable(descriptor, 16, false);
    const Transfer transfer(descriptor);
    if (const char* rule = transfer.broken_rule()) {
        fail(text("a DMA descriptor {}", rule));
    }
    mark(descriptor, 16, Line::Descriptor);
    for (uint32_t row = 0; in_vtcm(transfer.to) && row < transfer.rows; ++row) {
        std::memset(transfer.destination(row), poison, transfer.row_bytes);
    }
    const bool was_idle = !queue.is_running();
    queue.transfers.push_back(transfer);
    if (was_idle) {
        queue.starts = self->now + timing.dma_start;
        begin_next(queue);
    }
}

} // namespace

void link(uint32_t tail, uint32_t next) {
    if (has_fault("no-dma")) {
        fail("the chip has no DMA");
    }
    Queue& queue = own_queue();
    if (queue.is_running() && queue.transfers.back().descriptor != tail) {
        fail("a DMA descriptor is linked to one that is not the last of the queue");
    }
    std::memcpy(writable(tail, sizeof next, false), &next, sizeof next);
    for (; next != 0; next = words_at(next)[0]) {
        append(queue, next);
    }
}

uint32_t poll() {
    Queue& queue = own_queue();
    const bool in_loop = self->all_packets - queue.polled_at < packets_in_a_poll_loop;
    queue.polled_at = self->all_packets;
    if (!std::exchange(queue.progressed, false) && queue.is_running() && in_loop) {
        end_turn(Thread::State::OnDma);
    }
    if (!queue.is_running()) {
        deliver(queue, queue.complete);
    }
    return queue.is_running() ? 1 : 0;
}

void notice_read(uint32_t address) {
    Queue& queue = own_queue();
    for (size_t i = 0; i < queue.complete; ++i) {
        if (queue.transfers[i].descriptor + 4 == address) {
            deliver(queue, i + 1);
            return;
        }
    }
}

bool advance(Ticks limit) {
    for (bool woke = false; !woke;) {
        uint32_t moving = 0;
        Ticks until = limit;
        for (const Queue& queue : queues) {
            moving += is_moving(queue) ? 1 : 0;
            if (queue.is_running() && queue.starts > bus_time) {
                until = std::min(until, queue.starts);
            }
        }
        if (until <= bus_time || (moving == 0 && until == never)) {
            return false;
        }
        if (moving == 0 || lent > 0) {
            const Ticks step = moving == 0 ? until - bus_time : std::min(lent, until - bus_time);
            lent -= std::min(lent, step);
            bus_time += step;
            continue;
        }
        const uint32_t paces[] = {timing.dma_kibibyte(moving, false),
                                  timing.dma_kibibyte(moving, true)};
        for (const Queue& queue : queues) {
            if (is_moving(queue)) {
                until = std::min(until, bus_time + (queue.left * paces[queue.fast] >> 20) + 1);
            }
        }
        for (Queue& queue : queues) {
            if (is_moving(queue)) {
                queue.left -= std::min(queue.left, ((until - bus_time) << 20) / paces[queue.fast]);
            }
        }
        totals.dma_ticks += until - bus_time;
        bus_time = until;
        for (Queue& queue : queues) {
            if (is_moving(queue) && queue.left == 0) {
                woke |= complete(queue);
            }
        }
    }
    return true;
}

void share_bus(uint32_t bytes) {
    static const Ticks kibibyte = timing.dma_kibibyte(4, true);
    lent += bytes * kibibyte / 4 >> 10;
}

bool is_running() { return own_queue().is_running(); }

bool is_settled() {
    return std::ranges::all_of(queues, [](const Queue& queue) { return queue.transfers.empty(); });
}

} // namespace hexloom::executor::dma
