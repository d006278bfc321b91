#include <nlohmann/json.hpp>

#include "batch/format.h"
#include "summary.h"

namespace hexloom::tools {
namespace {

using nlohmann::json;

/// Four times the largest trace that Hexloom writes, since another tool may have indented it.
constexpr uint64_t max_input_bytes = uint64_t{1} << 30;
constexpr int max_depth = 64;
constexpr const char* not_ours = "it was not written by HEXLOOM_TRACE";

/// Counts the bytes of a stream, which may be an endless pipe, and knows where its reader stopped.
class Input final : public std::streambuf {
public:
    explicit Input(std::istream& from) : from_(from), block_(1 << 16) {}

    /// The last byte that was taken. Zero at the end, as in a file that a crash left padded.
    [[nodiscard]] char last() const { return gptr() != eback() ? gptr()[-1] : '\0'; }
    [[nodiscard]] bool has_more() const { return gptr() != egptr(); }

private:
    int_type underflow() override {
        const std::streamsize count = from_.read(block_.data(), std::ssize(block_)).gcount();
        total_ += count;
        if (total_ > max_input_bytes) {
            throw std::runtime_error(text("it is larger than {} MiB", max_input_bytes >> 20));
        }
        setg(block_.data(), block_.data(), block_.data() + count);
        return count > 0 ? traits_type::to_int_type(block_[0]) : traits_type::eof();
    }

    std::istream& from_;
    std::vector<char> block_;
    uint64_t total_ = 0;
};

double amount(const json& value) {
    const auto number = value.get<double>();
    if (!(number >= 0 && number < 1e19)) {
        throw std::runtime_error("a time or a size is out of range");
    }
    return number;
}

/// Null if there is none.
const json& member(const json& object, const char* name) {
    static const json none;
    const auto found = object.find(name);
    return found != object.end() ? *found : none;
}

class EventReader {
public:
    /// The parser's callback. Each event is dropped once it has been taken, and so is all that
    /// surrounds the list of events.
    bool on_part(int depth, json::parse_event_t part, json& parsed) {
        using enum json::parse_event_t;
        if (depth > max_depth) {
            throw std::runtime_error(not_ours);
        }
        if (depth == 0 && part == array_start) {
            event_depth_ = 1;
        } else if (depth == 1 && part == key) {
            event_depth_ = parsed == "traceEvents" ? 2 : -1;
            return event_depth_ > 0;
        } else if (depth == event_depth_) {
            inside_event = part == object_start || part == array_start;
            if (part == object_end) {
                take(parsed);
            }
            return inside_event;
        }
        return true;
    }

    TraceEvents events;
    bool inside_event = false;
    bool recognised = false;

private:
    void take(json& event) {
        const json& phase = member(event, "ph");
        const json& name = member(event, "name");
        if (phase == "X") {
            take_slice(event);
        } else if (phase == "B" || phase == "E") {
            take_half(event);
        } else if (name == "hexloom_trace") {
            recognised = true;
            if (amount(event.at("args").at("version")) != 1) {
                throw std::runtime_error("it was written by a later version of Hexloom");
            }
        } else if (name == "hexloom_model") {
            events.models.insert(event.at("args").at("name").get<std::string>());
        }
    }

    /// A slice may be written as its beginning and its end.
    void take_half(json& event) {
        std::vector<json>& begun =
            begun_[member(event, "pid").dump() + ' ' + member(event, "tid").dump()];
        if (event.at("ph") == "B") {
            begun.push_back(std::move(event));
        } else if (!begun.empty()) {
            json slice = std::move(begun.back());
            begun.pop_back();
            slice["dur"] = event.at("ts").get<double>() - slice.at("ts").get<double>();
            if (member(event, "args").is_object()) {
                slice["args"].update(event.at("args"));
            }
            take_slice(slice);
        }
    }

    void take_slice(const json& event) {
        const json& facts = member(event, "args");
        const bool is_op = facts.contains("op") && facts.contains("worker");
        if (!is_op && !facts.contains("worker_scratch")) {
            return;
        }
        DeviceEvents& device = events.devices[member(event, "pid").dump()];
        const double start = amount(event.at("ts"));
        const double time = amount(event.at("dur"));
        if (!is_op) {
            device.graphs.push_back({facts.contains("first_op") ? amount(facts.at("first_op")) : -1,
                                     start, time, amount(facts.at("worker_scratch")),
                                     facts.at("device"), facts.value("engine", "")});
            recognised = true;
            return;
        }
        const double worker = amount(facts.at("worker"));
        if (worker >= max_workers) {
            throw std::runtime_error("an op lies on no worker");
        }
        OpEvents& op = device.ops[amount(facts.at("op"))];
        op.spans.push_back({start, time, static_cast<uint32_t>(worker)});
        if (facts.contains("result")) {
            describe(op, event.at("name"), facts);
        }
    }

    void describe(OpEvents& op, const std::string& name, const json& facts) {
        const OpShape shape{name, facts.at("operands"), facts.at("kernel")};
        const auto [found, is_new] = events.kinds.try_emplace(shape, OpKind{shape});
        op.kind = &found->second;
        if (is_new) {
            for (const json& region : facts.at("scratch")) {
                op.kind->scratch.emplace_back(region.at(0), amount(region.at(1)));
            }
        }
        op.result = facts.at("result").get<std::string>().substr(0, 128);
        op.bytes = amount(facts.at("bytes"));
        op.multiply_adds = amount(facts.at("multiply_adds"));
    }

    int event_depth_ = -1;
    std::map<std::string, std::vector<json>> begun_; ///< by lane
};

} // namespace

Result<TraceEvents> read_events(std::istream& in) {
    Input input(in);
    std::istream counted(&input);
    EventReader reader;
    bool whole = true;
    try {
        std::ignore = json::parse(counted, [&](int depth, json::parse_event_t part, json& parsed) {
            return reader.on_part(depth, part, parsed);
        });
    } catch (const json::parse_error& problem) {
        // The format lets a list lack its closing bracket, or have a comma before it.
        const bool ended = input.last() == '\0' && (reader.recognised || !input.has_more());
        if (!ended && (reader.inside_event || input.last() != ']')) {
            return error("it is not JSON in UTF-8, at byte {}", problem.byte);
        }
        whole = !ended;
        reader.events.cut = reader.inside_event;
    } catch (const json::exception& problem) {
        return error("an event is damaged: {}", problem.what());
    } catch (const std::runtime_error& problem) {
        return Error{problem.what()};
    }
    for (const auto& [process, device] : reader.events.devices) {
        if (!device.graphs.empty()) {
            return std::move(reader.events);
        }
    }
    if (reader.events.cut || (!whole && !reader.recognised)) {
        return error("it is empty or truncated");
    }
    return Error{reader.recognised ? "it holds no graph" : not_ours};
}

} // namespace hexloom::tools
