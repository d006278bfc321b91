#pragma once

// Hexloom's events in a file of the Trace Event Format, and what `hexloom report` makes of them.
// Times are in microseconds.

#include <istream>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "diagnostics/result.h"

namespace hexloom::tools {

/// What the ops that have one name, one kernel and one set of shapes have in common.
struct OpShape {
    std::string name;
    std::string operands;
    std::string kernel;

    auto operator<=>(const OpShape&) const = default;
};

/// All runs of the ops that have one name, one kernel and one set of shapes.
struct OpKind : OpShape {
    std::vector<std::pair<std::string, double>> scratch; ///< a worker's regions, and their bytes

    // The rest is filled in by `summarise`.
    size_t number = 0; ///< in the order of first runs
    double worker_scratch = 0;
    uint64_t runs = 0;
    double time = 0; ///< of each run, from its first worker's start to its last worker's end
    double bytes = 0;
    double multiply_adds = 0;

    [[nodiscard]] double gigabytes_per_second() const { return time > 0 ? bytes / time / 1e3 : 0; }
    [[nodiscard]] double giga_ops_per_second() const {
        return time > 0 ? 2 * multiply_adds / time / 1e3 : 0;
    }
};

struct Span {
    double start;
    double time;
    uint32_t worker;

    auto operator<=>(const Span&) const = default;
};

/// One run of one op.
struct OpEvents {
    OpKind* kind = nullptr; ///< null if the event that describes it is missing
    std::string result;
    double bytes = 0;
    double multiply_adds = 0;
    std::vector<Span> spans;
};

struct GraphEvent {
    double first_op; ///< negative in the traces of Hexloom 0.1, which do not say
    double start;
    double time;
    double worker_scratch;
    std::string device;
    std::string engine;               ///< "npu" or "host"; empty in the traces of Hexloom 0.1
    std::vector<const OpEvents*> ops; ///< filled in by `summarise`

    /// Such as "HTP0 on the host".
    [[nodiscard]] std::string place() const;
    auto operator<=>(const GraphEvent&) const = default;
};

struct DeviceEvents {
    std::vector<GraphEvent> graphs;
    std::map<double, OpEvents> ops; ///< by their numbers, which rise from graph to graph
};

/// In whatever order the file has them.
struct TraceEvents {
    std::map<std::string, DeviceEvents> devices; ///< by process
    std::map<OpShape, OpKind> kinds;
    std::set<std::string> models;
    bool cut = false; ///< it ends inside an event
};

/// Takes an array of events, which need not be closed, or an object with one as its "traceEvents".
/// Passes over the events of other programs.
Result<TraceEvents> read_events(std::istream& in);

/// All the graphs that have the same ops.
struct Timeline {
    const GraphEvent* last = nullptr;
    uint64_t runs = 0;
    double total_time = 0;
};

struct Summary {
    TraceEvents events;                 ///< into which the rest points
    std::vector<std::string> headlines; ///< the totals, the model and the speeds
    std::vector<const OpKind*> kinds;   ///< those that took the most time first
    std::vector<Timeline> timelines;    ///< likewise
    double op_time = 0;

    /// Of the time of all ops, in per cent.
    [[nodiscard]] double share(const OpKind& kind) const {
        return op_time > 0 ? 100 * kind.time / op_time : 0;
    }
};

Summary summarise(TraceEvents events);

/// One page that needs no other file, and has no script.
std::string as_page(const Summary& summary, const std::string& title);

} // namespace hexloom::tools
