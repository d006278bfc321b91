#pragma once

// ggml's headers, and all that differs between the versions that Hexloom builds against.
//
// One adapter serves every ggml whose structs are laid out as in its headers. So it names ops and
// types by ggml's own strings, never by their numbers, and asks the running ggml about the rest.
// llama.cpp's copy of ggml is often ahead of the version that it states, so nothing tests that.

#include <array>
#include <string_view>

#include "ggml-backend-impl.h"
#include "ggml-backend.h"
#include "ggml-cpp.h"
#include "ggml-impl.h"
#include "ggml.h"

#include "diagnostics/result.h"

// An app that has renamed ggml's symbols has also renamed the entry points that are found by name.
#ifndef HEXLOOM_GGML_PREFIX
#define HEXLOOM_GGML_PREFIX ""
#endif

namespace hexloom::ggml {

/// Such as "MUL_MAT". All unary ops are "UNARY" and all gated ones "GLU"; ggml_op_desc tells them
/// apart.
inline std::string_view op_of(const ggml_tensor& tensor) { return ggml_op_name(tensor.op); }

/// Follows a struct that we hand to ggml. A patched ggml may have added fields at its end, which no
/// measurement shows; they find zeros here, and harm nothing when written.
using Slack = std::array<uint64_t, 8>;

/// Measures the running ggml's structs through its own functions, and compares them with those of
/// the headers. The error is the name of the first that differs. Neither a version nor the number
/// of the backend API says that: 0.27 and 1.0 have one API number and two layouts.
Result<> check_layout();

template <class Graph>
concept HasId = requires(Graph graph) { graph.uid; };

template <class Properties>
concept Ollamas = requires(Properties properties) { properties.library; };

/// What the running ggml does, where versions with one layout differ.
struct Dialect {
    bool flags_computed_nodes; ///< since 0.9.6
    bool has_graph_ids;        ///< since 0.10
    bool is_ollama;            ///< whose interleaved rope differs from ggml's
};

const Dialect& dialect();

/// False for a node that is in a graph only to keep its shape.
inline bool is_computed(const ggml_tensor& node) {
    constexpr int32_t flag = 16;
    return (node.flags & flag) != 0 || !dialect().flags_computed_nodes;
}

/// Zero if the graph has none. A template, so that the field may be missing.
template <class Graph> uint64_t id_of(const Graph& graph) {
    if constexpr (HasId<Graph>) {
        return dialect().has_graph_ids ? graph.uid : 0;
    }
    return 0;
}

/// Fills the fields that only some versions have, after the others.
template <class Properties> void complete(Properties& properties) {
    if constexpr (requires { properties.caps.mmap_support; }) {
        properties.caps.mmap_support = true;
    }
    if constexpr (Ollamas<Properties>) {
        properties.id = properties.name;
        // Ollama allows flash attention, and with it a quantised cache, by a list of libraries'
        // names. This is the one there that brings no other rule with it.
        properties.library = "cpu";
        properties.integrated = 1;
    }
}

} // namespace hexloom::ggml
