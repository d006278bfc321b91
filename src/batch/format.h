#pragma once

// A batch is all that a device is told. It holds no pointers, so it reads the same in any address
// space, and on 32 and 64 bits:
//
//   [BatchHeader][TensorDesc x tensors][Command x commands][payload][codebooks]
//
// The payload holds each command's operand list and its kernel's parameters; equal parameters are
// there once. Buffers are named by slot; the transport says where each one is mapped.

#include "batch/types.h"

namespace hexloom {

inline constexpr uint32_t batch_magic = 0x4D4F4F4C; // "LOOM"
inline constexpr uint32_t batch_version = 9;
inline constexpr uint32_t max_workers = 256;
inline constexpr uint32_t max_batch_counters = 1U << 24;
/// Scratch regions and arena values start on a whole HVX vector.
inline constexpr uint32_t region_alignment = 128;

/// A kernel, by its position in the table of kernels.h.
enum class KernelCode : uint8_t {};

/// A kernel's parameters: what the op means, then how the solver has tiled it. Both are plain
/// structs with no pointers and no implicit padding.
template <class Meaning, class Tiling> struct Params : Meaning, Tiling {
    using Op = Meaning;
    using Plan = Tiling;
};

/// What a kernel needs of a machine. Any machine has `Vectors`.
enum class Unit : uint8_t { Vectors, Hvx, HmxHalves, HmxBytes, Amx };

/// For a kernel that needs to be told nothing but its op.
struct NoPlan {};

/// The base of a row of the table of kernels.
template <class Op, class Plan, Unit Needs = Unit::Vectors> struct Row : Params<Op, Plan> {
    static constexpr Unit needs = Needs;
};

template <class... Rows> struct Table {
    static constexpr uint32_t params_bytes[] = {sizeof(Rows)...};
    static constexpr uint32_t size = sizeof...(Rows);
};

enum class Status : uint32_t {
    Ok,
    Aborted,  ///< the host program asked
    BadBatch, ///< truncated, altered or of another version
    BadIndex, ///< a row or expert number in the data is out of range
    NoAnswer, ///< another device or core failed, or did not reach a fence in time
};

/// A position in a command's operand list.
using Operand = uint8_t;
inline constexpr Operand no_operand = 0xFF;

/// A part of a worker's scratch, in bytes.
struct Region {
    uint32_t offset = 0;
    uint32_t bytes = 0;
};

struct BatchHeader {
    uint64_t checksum; ///< of all bytes that follow it
    uint32_t magic;
    uint32_t version;
    uint32_t bytes;
    uint32_t buffers;
    uint32_t tensors;
    uint32_t commands;
    uint32_t workers;  ///< what the plan was made for; fewer may turn up
    uint32_t counters; ///< of all commands together
};

struct TensorDesc {
    uint64_t offset;    ///< in the buffer
    uint64_t stride[4]; ///< in bytes; stride[0] leads from block to block
    uint32_t shape[4];  ///< innermost first
    uint32_t buffer;
    Type type;
    uint8_t tiled;     ///< each matrix is laid out as in weight_tiles.h
    uint16_t codebook; ///< if its type has one, that starts this many bytes before the batch's end
};

inline constexpr uint32_t no_tensor = 0xFFFFFFFF;

/// What a command may assume of the caches, or must do for those that follow it.
enum class CacheUse : uint32_t {
    Plain,
    Clean,      ///< no cache holds a dirty line of its weights, or of its keys and values
    WritesBack, ///< the cache lines of its results
};

/// One phase of one op. The commands between two barriers are a stage, and may run at once.
struct Command {
    KernelCode code;
    uint8_t phase;
    uint8_t barrier_after;
    uint8_t operand_count;
    uint32_t operands_at; ///< offset in the batch of the operands' tensor numbers
    uint32_t params_at;
    uint32_t params_bytes;
    uint32_t tasks;
    uint32_t scratch_bytes; ///< for each worker
    uint32_t workspace;     ///< tensor shared by the op's phases and workers, or no_tensor
    uint32_t spill;         ///< tensor with a row for each worker in place of its scratch, or none
    uint32_t first_counter;
    uint32_t counters;
    uint32_t first_task; ///< the number of the first of `tasks`; 0 except on a core of a group
    CacheUse cache_use;
};

static_assert(sizeof(BatchHeader) == 40 && sizeof(TensorDesc) == 64 && sizeof(Command) == 48);

} // namespace hexloom
