// Measures the running ggml.
//
// Until the check has passed, ggml is handed only arrays of words that are longer than any of its
// structs, and no pointer is followed that was read at an offset from the headers.

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "adapter/slice.h"

namespace hexloom::ggml {
namespace {

using Word = uintptr_t;
using Words = std::array<Word, 64>;

/// Where a getter finds its field, in bytes.
template <class Field, class Struct> size_t offset_read_by(Field (*getter)(Struct*)) {
    Words offsets;
    for (size_t i = 0; i < offsets.size(); ++i) {
        offsets[i] = i * sizeof(Word);
    }
    const Field field = getter(reinterpret_cast<Struct*>(offsets.data()));
    size_t offset = 0;
    std::memcpy(&offset, &field, sizeof field); // NOLINT(bugprone-sizeof-expression)
    return offset;
}

thread_local size_t called_offset;

template <size_t Slot> Word note_slot() {
    called_offset = Slot * sizeof(Word);
    return 0;
}

/// Where a function finds the member of an interface that it calls, in bytes.
template <class Answer, class Struct, class... Others, class... Given>
size_t offset_called_by(Answer (*function)(Struct*, Others...), Given... given) {
    auto slots = []<size_t... Slots>(std::index_sequence<Slots...>) {
        return std::array{note_slot<Slots>...};
    }(std::make_index_sequence<Words().size()>());
    called_offset = SIZE_MAX;
    function(reinterpret_cast<Struct*>(slots.data()), given...);
    return called_offset;
}

bool buffer_types_agree() {
    using Type = ggml_backend_buffer_type;
    return offset_read_by(ggml_backend_buft_get_device) == offsetof(Type, device) &&
           offset_called_by(ggml_backend_buft_get_alignment) ==
               offsetof(Type, iface.get_alignment) &&
           offset_called_by(ggml_backend_buft_get_max_size) == offsetof(Type, iface.get_max_size) &&
           offset_called_by(ggml_backend_buft_is_host) == offsetof(Type, iface.is_host);
}

bool buffers_agree() {
    using Type = ggml_backend_buffer;
    return offset_read_by(ggml_backend_buffer_get_type) == offsetof(Type, buft) &&
           offset_read_by(ggml_backend_buffer_get_size) == offsetof(Type, size) &&
           offset_read_by(ggml_backend_buffer_get_usage) == offsetof(Type, usage) &&
           offset_called_by(ggml_backend_buffer_clear, 0) == offsetof(Type, iface.clear);
}

bool backends_agree() {
    using Type = ggml_backend;
    return offset_read_by(ggml_backend_get_device) == offsetof(Type, device) &&
           offset_called_by(ggml_backend_synchronize) == offsetof(Type, iface.synchronize) &&
           offset_called_by(ggml_backend_graph_compute_async, nullptr) ==
               offsetof(Type, iface.graph_compute) &&
           offset_called_by(ggml_backend_event_wait, nullptr) == offsetof(Type, iface.event_wait);
}

bool devices_agree() {
    using Type = ggml_backend_device;
    if (offset_read_by(ggml_backend_dev_backend_reg) != offsetof(Type, reg) ||
        offset_called_by(ggml_backend_dev_supports_op, nullptr) !=
            offsetof(Type, iface.supports_op) ||
        offset_called_by(ggml_backend_dev_supports_buft, nullptr) !=
            offsetof(Type, iface.supports_buft) ||
        offset_called_by(ggml_backend_event_new) != offsetof(Type, iface.event_new)) {
        return false;
    }
    // ggml clears the properties before it asks for them, which shows their size.
    Words properties;
    properties.fill(1);
    return offset_called_by(ggml_backend_dev_get_props,
                            reinterpret_cast<ggml_backend_dev_props*>(properties.data())) ==
               offsetof(Type, iface.get_props) &&
           std::ranges::count(properties, 0) * sizeof(Word) == sizeof(ggml_backend_dev_props);
}

/// For a few tensors without data.
struct SmallContext {
    alignas(64) char memory[16384];
    ggml_context_ptr context{ggml_init({sizeof memory, memory, true})};
};

/// The list of nodes follows the struct.
size_t struct_bytes(ggml_cgraph* graph) {
    return reinterpret_cast<Word>(ggml_graph_nodes(graph)) - reinterpret_cast<Word>(graph);
}

/// A program may lengthen a tensor's name, after which comes nothing that we use.
bool tensors_agree() {
    constexpr size_t object_header = 32;
    if (ggml_tensor_overhead() < object_header + sizeof(ggml_tensor)) {
        return false;
    }
    SmallContext small;
    ggml_context* context = small.context.get();
    ggml_tensor* matrix = ggml_new_tensor_2d(context, GGML_TYPE_F16, 6, 7);
    ggml_tensor* view = ggml_view_1d(context, matrix, 2, 10);
    ggml_tensor* scaled = ggml_scale(context, view, 3);
    ggml_set_output(scaled);
    matrix->data = &view;
    return matrix->type == GGML_TYPE_F16 && matrix->ne[1] == 7 && matrix->nb[2] == 84 &&
           ggml_get_data(matrix) == &view && ggml_get_name(matrix) == matrix->name &&
           view->view_src == matrix && view->view_offs == 10 && scaled->src[0] == view &&
           std::bit_cast<float>(scaled->op_params[0]) == 3 &&
           scaled->flags == GGML_TENSOR_FLAG_OUTPUT && op_of(*scaled) == "SCALE" &&
           op_of(*matrix) == "NONE";
}

/// A graph's id, its last field, came some days after the layout of 0.10's interfaces.
bool graphs_agree() {
    SmallContext small;
    ggml_context* context = small.context.get();
    ggml_tensor* twice = ggml_dup(context, ggml_new_tensor_1d(context, GGML_TYPE_F32, 1));
    ggml_cgraph* graph = ggml_new_graph_custom(context, 5, false);
    ggml_build_forward_expand(graph, ggml_add(context, twice, twice));
    const size_t bytes = struct_bytes(graph);
    const size_t id_bytes = HasId<ggml_cgraph> ? sizeof(uint64_t) : 0;
    return (bytes == sizeof(ggml_cgraph) || bytes == sizeof(ggml_cgraph) - id_bytes) &&
           graph->size == 5 && graph->n_nodes == 2 && graph->nodes == ggml_graph_nodes(graph) &&
           graph->leafs == graph->nodes + 5 &&
           reinterpret_cast<void*>(graph->use_counts) == graph->leafs + 5 &&
           use_count(*graph, twice) == 2;
}

/// If no backend is there to tell, ggml's own check is the only one.
bool api_numbers_agree() {
    return ggml_backend_reg_count() == 0 ||
           ggml_backend_reg_get(0)->api_version == GGML_BACKEND_API_VERSION;
}

Dialect ask_dialect() {
    SmallContext small;
    ggml_context* context = small.context.get();
    ggml_tensor* node = ggml_dup(context, ggml_new_tensor_1d(context, GGML_TYPE_F32, 1));
    ggml_cgraph* graph = ggml_new_graph_custom(context, 4, false);
    ggml_build_forward_expand(graph, node);
    return {.flags_computed_nodes = node->flags != 0,
            .has_graph_ids = HasId<ggml_cgraph> && struct_bytes(graph) == sizeof(ggml_cgraph),
            .is_ollama = Ollamas<ggml_backend_dev_props>};
}

} // namespace

const Dialect& dialect() {
    static const Dialect found = ask_dialect();
    return found;
}

Result<> check_layout() {
    constexpr std::pair<const char*, bool (*)()> checks[] = {
        {"ggml_backend_buffer_type", buffer_types_agree},
        {"ggml_backend_buffer", buffers_agree},
        {"ggml_backend", backends_agree},
        {"ggml_backend_device", devices_agree},
        {"ggml_tensor", tensors_agree},
        {"ggml_cgraph", graphs_agree},
        {"GGML_BACKEND_API_VERSION", api_numbers_agree}};
    for (const auto& [name, agrees] : checks) {
        if (!agrees()) {
            return Error{name};
        }
    }
    return Done{};
}

} // namespace hexloom::ggml
