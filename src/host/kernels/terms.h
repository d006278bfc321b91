#pragma once

// A kernel's cost is a sum of terms: so many tiles of weights, vectors of a norm, tasks and so on.
// The kernel says what one unit of each is assumed to execute. On the NPU a rate that was fitted to
// counts takes the place of that, if host/estimate/rates.inc has one.

#include <span>
#include <string_view>

#include "host/graph/graph.h"
#include "host/kernels/work.h"

namespace hexloom {

/// What a device library executes; on a host, a packet is an instruction for each 128 bytes.
/// bench/npu/fit.py has the same list.
struct Executed {
    double packets;
    double vtcm_scalar_loads;
    double missed_bytes;
    double direct_bytes; ///< by DMA, around the cache or out of VTCM
    double cached_bytes; ///< by DMA through the cache, or by a prefetch
    double half_products;
    double byte_products;
    double drains;
    double wide_products;

    void add(const Executed& each, double amount) {
        for (double Executed::* count :
             {&Executed::packets, &Executed::vtcm_scalar_loads, &Executed::missed_bytes,
              &Executed::direct_bytes, &Executed::cached_bytes, &Executed::half_products,
              &Executed::byte_products, &Executed::drains, &Executed::wide_products}) {
            this->*count += each.*count * amount;
        }
    }
};

inline constexpr double vector_floats = 32;
inline constexpr double tile_elements = 1024;

template <class Integer> double real(Integer count) { return static_cast<double>(count); }

struct Term {
    std::string_view of; ///< a weight type or a class of steps, or nothing
    std::string_view unit;
    double amount;
    Executed assumed;
    /// It runs before weights can be used or after the last was, so their DMA does not hide it.
    bool serial;
};

struct Terms {
    const Op& op;
    const Work& work;
    double workers;
    std::vector<Term> list;
    bool serial = false; ///< for the terms that are added next

    // How far a kernel's moving of data and its computing overlap.

    /// A task's bytes pass through the worker in so many runs, each of which it has in hand at
    /// once.
    double runs = 1;
    double most_in_hand = 0;     ///< bytes, if a worker has no more than that in hand
    double serial_in_hand = 0;   ///< the share of the serial terms' bytes that workers have in hand
    bool drains_in_turn = false; ///< a run's vector work and its products follow each other
    double queued_bytes = 0;     ///< that each worker has asked for before the op computes
    bool queues_early = false;   ///< it asks for them while earlier ops still run
    double visible_share = 1;    ///< of the multiply-adds, those that no mask spares it

    void add(std::string_view unit, double amount, const Executed& assumed) {
        add("", unit, amount, assumed);
    }
    void add(std::string_view of, std::string_view unit, double amount, const Executed& assumed);
    void add_steps(std::string_view unit, std::span<const Step> steps, double vectors);

    /// Each operand's bytes once.
    [[nodiscard]] double least_bytes() const;
};

/// The cost of a kernel that passes over each operand, and multiplies on the vector units.
template <class Params> void on_vectors(const Params& /*params*/, Terms& terms) {
    terms.add("vector", terms.least_bytes() / sizeof(float) / vector_floats, {10});
    terms.add("multiply", real(terms.work.multiply_adds) / vector_floats, {3});
}

/// The same with the products on HMX.
template <class Params> void on_hmx(const Params& /*params*/, Terms& terms) {
    // A tile is 1,024 of those multiplications. Its share of packing and draining is assumed.
    terms.add("vector", terms.least_bytes() / sizeof(float) / vector_floats, {10});
    terms.add("product", real(terms.work.multiply_adds) / vector_floats / tile_elements,
              {.packets = 400, .half_products = 1});
}

} // namespace hexloom
