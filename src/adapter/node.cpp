#include "adapter/node.h"

#include <algorithm>
#include <unordered_map>

#include "adapter/meanings.h"

namespace hexloom::ggml {
namespace {

/// Null for an op that has none.
const Importer* importer_of(std::string_view op) {
    static const auto* const by_name = [] {
        auto* all = new std::unordered_map<std::string_view, const Importer*>;
        for (const std::span<const Importer> family :
             {row_importers(), product_importers(), move_importers(), layer_importers(),
              image_importers()}) {
            for (const Importer& importer : family) {
                all->emplace(importer.op, &importer);
            }
        }
        return all;
    }();
    const auto found = by_name->find(op);
    return found != by_name->end() ? found->second : nullptr;
}

Result<> import_checked(Node& node) {
    const ggml_tensor& tensor = node.tensor;
    const Importer* importer = importer_of(ggml_op_desc(&tensor));
    if (importer == nullptr) {
        return Error{"Hexloom has no kernel for this op"};
    }
    const auto is_set = [](auto field) { return field != decltype(field){}; };
    if (std::any_of(tensor.src + importer->sources, std::end(tensor.src), is_set) ||
        std::any_of(tensor.op_params + importer->params, std::end(tensor.op_params), is_set)) {
        return Error{"it has a source or a parameter that Hexloom does not know"};
    }
    for (int i = -1; i < importer->sources; ++i) {
        const ggml_tensor* operand = i < 0 ? &tensor : tensor.src[i];
        if (operand != nullptr && !type_of(operand->type)) {
            return error("Hexloom has no kernels for the type {}", ggml_type_name(operand->type));
        }
        if (operand != nullptr && ggml_is_empty(operand) && !importer->takes_empty_sources) {
            return Error{"an operand is empty"};
        }
    }
    if (importer->import.index() == 0) {
        std::get<0>(importer->import)(node);
    } else {
        HEXLOOM_TRY(std::get<1>(importer->import)(node));
    }
    return check_meaning(tensor);
}

} // namespace

bool costs_nothing(const ggml_tensor& node) {
    const std::string_view op = op_of(node);
    return op == "NONE" || op == "VIEW" || op == "RESHAPE" || op == "PERMUTE" ||
           op == "TRANSPOSE" || ggml_is_empty(&node) ||
           (op == "SET_ROWS" && ggml_is_empty(node.src[0])) ||
           ((op == "SET" || op == "ACC") && node.view_src != nullptr && ggml_is_empty(node.src[1]));
}

RowsOp& Node::become_rows(const View& from, const View& to) {
    next_op();
    auto& params = become<RowsOp>();
    std::ranges::copy(to.shape, params.program.shape);
    params.program.source.tensor = read(from);
    params.sink.tensor = write(to);
    return params;
}

MoveOp& Node::become_copy(const View& from, const View& to) {
    next_op();
    return become<MoveOp>() = {.parts = {{.from = read(from), .to = write(to)}}};
}

MoveOp& Node::become_zeros(const View& to) {
    next_op();
    return become<MoveOp>() = {.kind = MoveKind::Pad, .parts = {{.to = write(to)}}};
}

void Node::become_matmul(const View& weight, const View& activations, const View& output) {
    if (weight.shape[0] == 0) {
        become_zeros(output);
        return;
    }
    next_op();
    auto& params = become<MatMulOp>();
    params.parts[0].weight = read(weight);
    params.activations.source.tensor = read(activations);
    std::ranges::copy(activations.shape, params.activations.shape);
    params.experts = read(2);
    params.parts[0].output = write(output);
}

void Node::next_op() {
    if (std::ranges::count(op.operands, Use::Write, &View::use) > 0) {
        earlier.push_back(std::exchange(op, {}));
    }
}

View Node::temporary(Type type, const Shape& shape) const {
    View view{.type = type, .shape = shape, .stride = contiguous_strides(type, shape)};
    view.value = values_.temporary(view.bytes());
    return view;
}

View Node::packed(const View& view) {
    if (view.contiguous()) {
        return *view.reshaped(view.shape); // with the usual strides along axes of one element
    }
    const View copy = temporary(view.type, view.shape);
    become_copy(view, copy);
    return copy;
}

Result<std::vector<Op>> import_node(const ggml_tensor& node, const ValueSource& values) {
    Node building(node, values);
    HEXLOOM_TRY(import_checked(building).reworded("{}: {}", ggml_op_desc(&node)));
    building.next_op();
    for (Op& op : building.earlier) {
        op.name = ggml_op_desc(&node);
        op.nodes = &op == &building.earlier.back() ? 1 : 0;
    }
    return std::move(building.earlier);
}

} // namespace hexloom::ggml
