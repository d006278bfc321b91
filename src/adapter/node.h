#pragma once

// Turning one ggml node into an op, or a few. An importer says what the node means; whether a
// kernel can do that is for the solver to say.

#include <functional>
#include <span>

#include "adapter/version.h"
#include "host/graph/graph.h"

namespace hexloom::ggml {

std::optional<Type> type_of(ggml_type type);
/// With ggml's own decoder, for a type that type_of has given. False if there is none.
bool decode_row(Type type, const uint8_t* row, std::span<float> to);

/// A tensor of a type that we know, as a view of the value behind it.
View view_of(const ggml_tensor& tensor, ValueId value);

/// The tensor that owns another's bytes.
inline const ggml_tensor& root_of(const ggml_tensor& tensor) {
    return tensor.view_src != nullptr ? *tensor.view_src : tensor;
}

/// Views, and ops on nothing.
bool costs_nothing(const ggml_tensor& node);

inline bool runs(const ggml_tensor& node) { return is_computed(node) && !costs_nothing(node); }

/// An op that needs temporaries goes through its tensors a band at a time, so that they hold about
/// this much.
inline constexpr uint64_t band_floats = 1 << 19;

/// The start of a contiguous tensor, as one of another shape.
inline View front_of(View view, const Shape& shape) {
    view.shape = shape;
    view.stride = contiguous_strides(view.type, shape);
    return view;
}

/// Where values get their numbers. As it stands, it serves to ask whether a node is supported.
struct ValueSource {
    std::function<ValueId(const ggml_tensor&)> behind = [](const ggml_tensor&) { return 0; };
    std::function<ValueId(uint64_t bytes)> temporary = [](uint64_t) { return 0; };
};

/// A node, while its ops are being built.
class Node {
public:
    Node(const ggml_tensor& node, const ValueSource& values) : tensor(node), values_(values) {}

    [[nodiscard]] bool has(int source) const { return tensor.src[source] != nullptr; }
    [[nodiscard]] View source(int i) const {
        return view_of(*tensor.src[i], values_.behind(*tensor.src[i]));
    }
    [[nodiscard]] View result() const { return view_of(tensor, values_.behind(tensor)); }
    template <class T = int32_t> [[nodiscard]] T param(int i) const {
        return read_as<T>(&tensor.op_params[i]);
    }

    Operand read(const View& view) { return op.add(view, Use::Read); }
    /// Gives no_operand for a source that is absent.
    Operand read(int i) { return has(i) ? read(source(i)) : no_operand; }
    Operand write(const View& view) { return op.add(view, Use::Write); }

    template <class Kind> Kind& become() { return op.meaning.emplace<Kind>(); }
    /// A row op over the shape of `to`, with no steps yet.
    RowsOp& become_rows(const View& from, const View& to);
    /// Between two views of one shape and type, unless the caller gives it another kind.
    MoveOp& become_copy(const View& from, const View& to);
    MoveOp& become_zeros(const View& to);
    /// A third source of the node chooses experts. With no columns, a product is zeros.
    void become_matmul(const View& weight, const View& activations, const View& output);

    /// Ends `op`, if it writes anything yet. The next one runs after it. Each `become_` function
    /// starts with this.
    void next_op();
    /// A contiguous tensor that only this node's ops know.
    [[nodiscard]] View temporary(Type type, const Shape& shape) const;
    /// The view if it is contiguous. Else a temporary, which an op of its own fills; call this
    /// before starting on the op that reads it.
    View packed(const View& view);

    const ggml_tensor& tensor;
    std::vector<Op> earlier;
    Op op;

private:
    const ValueSource& values_;
};

struct Importer {
    std::string_view op; ///< as ggml_op_desc gives it
    /// The sources and parameter words that the importer understands. Later versions of ggml give
    /// meaning to more, and a node that uses any of those is refused.
    int sources;
    int params;
    /// One that takes every such node returns nothing.
    std::variant<void (*)(Node&), Result<> (*)(Node&)> import;
    bool takes_empty_sources = false;
};

/// Each family of ops has a table.
std::span<const Importer> row_importers();
std::span<const Importer> product_importers();
std::span<const Importer> move_importers();
std::span<const Importer> layer_importers();
std::span<const Importer> image_importers();

Result<std::vector<Op>> import_node(const ggml_tensor& node, const ValueSource& values = {});

} // namespace hexloom::ggml
