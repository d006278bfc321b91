#pragma once

// Hexloom's own graph: ops in an order that is right to run, over views of values.
//
// ggml has placed its tensors for the unfused order, and reuses memory at once. So two values that
// escape the graph may share bytes, and are compared by address. A private value will get a place
// of its own in the arena, and is compared by identity.

#include <cstring>
#include <type_traits>
#include <vector>

#include "batch/format.h"
#include "host/graph/view.h"

namespace hexloom {

using OpId = uint32_t;

/// The bytes behind a tensor and all views of it.
struct Value {
    std::string name;
    uint64_t bytes = 0;
    bool is_private = false; ///< computed here and needed nowhere else, so fusion may drop it
    bool has_home = false;   ///< no other value shares its bytes, so it keeps them even if private
    uint32_t buffer = 0;     ///< unless in the arena: a position in Graph::buffer_bytes
    uint64_t offset = 0;     ///< and in that buffer

    [[nodiscard]] bool in_arena() const { return is_private && !has_home; }
};

/// A kernel's parameter struct, whichever it is.
class Params {
public:
    template <class T> T& emplace() {
        static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= alignof(uint64_t));
        bytes_.assign(sizeof(T), std::byte{});
        return *new (bytes_.data()) T{};
    }
    template <class T> [[nodiscard]] T& as() { return *reinterpret_cast<T*>(bytes_.data()); }
    template <class T> [[nodiscard]] const T& as() const {
        return *reinterpret_cast<const T*>(bytes_.data());
    }
    [[nodiscard]] const std::vector<std::byte>& bytes() const { return bytes_; }

private:
    std::vector<std::byte> bytes_;
};

struct Op {
    OpCode code{};
    std::string name; ///< ggml's names of the nodes that it stands for, joined by '+'
    std::vector<View> operands;
    Params params; ///< they refer to operands by position
    uint32_t nodes = 1;
    bool removed = false;
    std::vector<OpId> origins; ///< only for VERIFY: the imported ops that it stands for

    Operand add(View view, Use use) {
        view.use = use;
        operands.push_back(view);
        return static_cast<Operand>(operands.size() - 1);
    }
};

struct Graph {
    std::vector<uint64_t> buffer_bytes;
    std::vector<Value> values;
    std::vector<Op> ops;

    /// Whether two views may have a byte in common.
    [[nodiscard]] bool overlap(const View& a, const View& b) const;
    /// Whether each element of one is, in memory, the same element of the other.
    [[nodiscard]] bool coincide(const View& a, const View& b) const;
    /// Whether the order of two ops matters.
    [[nodiscard]] bool conflict(const Op& a, const Op& b) const;
};

/// How far any pass looks from one op for another. It keeps planning linear.
inline constexpr uint32_t lookahead = 64;

/// Moves each matmul up to an earlier one that has the same activations, where nothing between
/// them is in the way. Then they can fuse, or at least share a stage.
void reorder(Graph& graph);

} // namespace hexloom
