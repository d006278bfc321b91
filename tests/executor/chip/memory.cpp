// Fault: "stale-cache", with which a large buffer's lines are never forgotten.

#include "chip/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <map>
#include <vector>

#include "base/arithmetic.h"
#include "chip/dma.h"
#include "chip/hmx.h"
#include "report.h"

namespace hexloom::executor {
namespace {

constexpr uint64_t address_space = uint64_t{1} << 32;
constexpr uint32_t page_bytes = 64 << 10;

uint8_t* host_view;
std::map<uint32_t, uint32_t> mappings; ///< the bytes of each
std::vector<uint32_t> cached;          ///< addresses of lines

uint8_t* zeros(void* at, uint64_t bytes) {
    void* start =
        mmap(at, bytes, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at != nullptr ? MAP_FIXED : 0), -1, 0);
    if (start == MAP_FAILED) {
        fail("the executor cannot reserve its 8 GiB of addresses");
    }
    return static_cast<uint8_t*>(start);
}

Line make_readable(uint32_t address) {
    Line& line = lines[address / line_bytes];
    if (line == Line::Unmapped) {
        fail(text("nothing is mapped at {:#x}", address));
    }
    if (line == Line::Absent) {
        address -= address % line_bytes;
        std::memcpy(device_view + address, host_view + address, line_bytes);
        cached.push_back(address);
        line = Line::Clean;
    }
    return line;
}

Line make_writable(uint32_t address) {
    const Line line = make_readable(address);
    if (line == Line::ReadOnly) {
        fail(text("{:#x} may not be written", address));
    }
    return line == Line::Clean ? lines[address / line_bytes] = Line::Dirty : line;
}

template <class Prepare>
uint8_t* reach(uint32_t address, uint32_t bytes, bool bypass, const Prepare& prepare) {
    const bool around = bypass && lines[address / line_bytes] >= Line::Absent;
    for (uint64_t at = address - address % line_bytes; at < uint64_t{address} + bytes;
         at += line_bytes) {
        if (!around || lines[at / line_bytes] < Line::Absent) {
            prepare(at);
        }
    }
    return (around ? host_view : device_view) + address;
}

struct TimedLine {
    uint32_t number;
    Ticks ready;
};

std::array<TimedLine, 1 << 14> timed_lines;
Ticks prefetch_free;

TimedLine& timed_line(uint32_t number) {
    return timed_lines[(number ^ number >> 13) & (timing.cache_lines - 1)];
}

void spend_time_on(uint32_t address, Line kind, uint32_t miss_ticks) {
    if (kind == Line::Vtcm) {
        hmx::await_tile(address);
    } else if (kind != Line::Stack) {
        TimedLine& line = timed_line(address / line_bytes);
        if (line.number != address / line_bytes) {
            line = {address / line_bytes, self->now + miss_ticks};
            totals.missed_bytes += line_bytes;
            dma::share_bus(line_bytes);
        }
        wait_until(std::min(line.ready, std::max(prefetch_free, self->now + miss_ticks)));
    }
}

} // namespace

void reserve_addresses() {
    device_view = zeros(nullptr, address_space);
    host_view = zeros(nullptr, address_space);
    lines = reinterpret_cast<Line*>(zeros(nullptr, address_space / line_bytes + 1));
    constexpr uint32_t stack_bytes = 16 << 10; // FastRPC's default
    mark(caller_stack_top - stack_bytes, stack_bytes, Line::Stack);
}

void mark(uint32_t address, uint32_t bytes, Line kind) {
    std::fill(lines + address / line_bytes, lines + ceil_div(address + bytes, line_bytes), kind);
}

uint32_t map_shared(int descriptor, uint32_t bytes) {
    // A page stays free after each mapping, so that an access beyond its end faults.
    const uint64_t needed = align_up(uint64_t{bytes}, uint64_t{page_bytes}) + page_bytes;
    uint64_t address = shared_start;
    for (const auto& [start, its_bytes] : mappings) {
        if (address + needed > start) {
            address = start + align_up(its_bytes, page_bytes) + page_bytes;
        }
    }
    if (address + needed > vtcm_start ||
        mmap(host_view + address, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, descriptor,
             0) == MAP_FAILED) {
        return 0;
    }
    mappings[address] = bytes;
    mark(address, bytes, Line::Absent);
    return address;
}

bool unmap_shared(uint32_t address, uint32_t bytes) {
    const auto found = mappings.find(address);
    if (found == mappings.end() || found->second != bytes) {
        return false;
    }
    mappings.erase(found);
    mark(address, bytes, Line::Unmapped);
    zeros(host_view + address, bytes);
    zeros(device_view + address, bytes);
    return true;
}

void clean_line(uint32_t address) {
    static const bool stale = has_fault("stale-cache");
    Line& line = lines[address / line_bytes];
    address -= address % line_bytes;
    if (line == Line::Dirty) {
        std::memcpy(host_view + address, device_view + address, line_bytes);
    }
    if (line > Line::Absent) {
        const bool kept = stale && std::prev(mappings.upper_bound(address))->second > 64 << 10;
        line = kept ? Line::Clean : Line::Absent;
    }
}

void clean_cache() {
    std::erase_if(cached, [](uint32_t address) {
        clean_line(address);
        return lines[address / line_bytes] != Line::Clean;
    });
    timed_lines = {};
}

const uint8_t* readable(uint32_t address, uint32_t bytes, bool bypass) {
    return reach(address, bytes, bypass, make_readable);
}

uint8_t* writable(uint32_t address, uint32_t bytes, bool bypass) {
    return reach(address, bytes, bypass, make_writable);
}

void note_load(uint32_t address, bool scalar) {
    const Line kind = make_readable(address);
    if (kind == Line::Descriptor) {
        dma::notice_read(address);
    }
    if (kind == Line::Vtcm && scalar) {
        ++self->vtcm_scalar_loads;
    } else {
        spend_time_on(address, kind, timing.load_miss);
    }
}

void note_store(uint32_t address) {
    spend_time_on(address, make_writable(address), timing.store_miss);
}

void prefetch(uint32_t address, uint32_t bytes) {
    for (uint32_t number = address / line_bytes;
         !in_vtcm(address) && uint64_t{number} * line_bytes < uint64_t{address} + bytes; ++number) {
        if (lines[number] == Line::Absent) {
            make_readable(number * line_bytes);
        }
        if (TimedLine& line = timed_line(number); line.number != number) {
            prefetch_free = std::max(prefetch_free, self->now) + timing.prefetched_line;
            line = {number, prefetch_free};
            totals.prefetched_bytes += line_bytes;
            dma::share_bus(line_bytes);
        }
    }
}

void fail_misaligned(uint32_t address) { fail(text("an access to {:#x} is not aligned", address)); }

} // namespace hexloom::executor
