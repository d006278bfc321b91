#include <algorithm>
#include <sstream>

#include "format.h"
#include "summary.h"

namespace hexloom::tools {
namespace {

constexpr size_t max_timelines = 8;

constexpr const char* head = R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; font: 14px/1.4 system-ui, sans-serif }
body { margin: 2em auto; padding: 0 1em; max-width: 80em }
table { border-collapse: collapse; width: 100% }
th, td { padding: .3em .6em; border-bottom: 1px solid #8884; text-align: right; white-space: nowrap }
th:first-child, td:first-child { text-align: left; white-space: normal; overflow-wrap: anywhere }
small { display: block; opacity: .7 }
.key { display: inline-block; width: .8em; height: .8em; margin-right: .4em }
.chart { display: grid; grid-template-columns: auto minmax(0, 1fr); column-gap: .6em }
.workers div, .lane { height: 2em; line-height: 2em; margin: 2px 0; white-space: nowrap }
.timeline { overflow-x: auto }
.axis { position: relative; height: 1.8em; overflow: hidden }
.axis span { position: absolute; border-left: 1px solid; padding-left: .3em }
.chart > small { grid-column: 2; text-align: center }
.lane, .map { position: relative; background: #8882 }
.lane b { position: absolute; height: 100%; min-width: 1px }
input:checked ~ .chart .timeline > div { width: 2000% }
input:not(:checked) ~ .chart .fine { display: none }
.map { display: flex; height: 1.2em; width: 40vw; max-width: 40em }
.legend { text-align: left; white-space: normal }
.legend span { white-space: nowrap; margin-right: .6em }
</style>
)";

std::string escaped(const std::string& words) {
    std::string html;
    for (const char c : printable(words)) {
        html += std::string_view("<>&\"'").find(c) == std::string::npos ? std::string(1, c)
                                                                        : text("&#{};", int{c});
    }
    return html;
}

/// The golden angle keeps neighbouring numbers far apart in hue.
std::string colour(size_t number) { return text("background:hsl({} 60% 62%)", number * 137 % 360); }

std::string percent(double part, double whole) {
    return fixed(whole > 0 ? std::clamp(100 * part / whole, 0.0, 100.0) : 0, 4) + '%';
}

std::string key(size_t number) { return "<i class=key style='" + colour(number) + "'></i>"; }

std::string first_cell(const OpKind& kind) {
    return text("<tr><td>{}{}<small>{}: {}</small>", key(kind.number), escaped(kind.name),
                escaped(kind.kernel), escaped(kind.operands));
}

/// Ticks at round times: five to twelve of them, and ten times as many when zoomed in.
void write_time_axis(std::ostream& out, double microseconds) {
    const double length = std::max(microseconds, 1.0) / 1e3;
    const double power = std::pow(10, std::floor(std::log10(length)));
    const double step = power / (length < 2.4 * power ? 50 : length < 6 * power ? 20 : 10);
    out << "<div class=axis>";
    for (int tick = 0; tick * step < length; ++tick) {
        out << text("<span{} style='left:{}'>{:g}</span>", tick % 10 == 0 ? "" : " class=fine",
                    percent(tick * step, length), tick * step);
    }
    out << "</div>\n";
}

void write_timeline(std::ostream& out, const Timeline& timeline, size_t number) {
    const GraphEvent& graph = *timeline.last;
    std::vector<std::string> lanes;
    for (const OpEvents* op : graph.ops) {
        for (const Span& span : op->spans) {
            lanes.resize(std::max<size_t>(lanes.size(), span.worker + 1));
            lanes[span.worker] +=
                text("<b style='left:{};width:{};{}' title='{} ({}), {} µs on worker {}'></b>",
                     percent(span.start - graph.start, graph.time), percent(span.time, graph.time),
                     colour(op->kind->number), escaped(op->kind->name.substr(0, 256)),
                     escaped(op->result), fixed(span.time, 1), span.worker);
        }
    }
    out << "<section><h3>" << escaped(graph.place()) << ": " << fixed(graph.time / 1e3, 2)
        << " ms, the last of " << timeline.runs
        << " with these ops</h3><input type=checkbox id=zoom" << number << "><label for=zoom"
        << number << ">Zoom in</label><div class=chart><div class=workers>";
    for (size_t worker = 0; worker < lanes.size(); ++worker) {
        out << "<div>worker " << worker << "</div>";
    }
    out << "</div><div class=timeline>";
    for (const std::string& lane : lanes) {
        out << "<div class=lane>" << lane << "</div>\n";
    }
    write_time_axis(out, graph.time);
    out << "</div><small>time from the start of the graph, ms</small></div></section>\n";
}

void write_scratch_map(std::ostream& out, const OpKind& kind) {
    double used = 0;
    for (const auto& [name, bytes] : kind.scratch) {
        used += bytes;
    }
    out << "<td>" << size_in_words(used) << " of " << size_in_words(kind.worker_scratch)
        << (used > kind.worker_scratch ? ", spilled" : "") << "<td><div class=map>";
    std::string legend;
    size_t number = 0;
    for (const auto& [name, bytes] : kind.scratch) {
        out << "<b style='width:" << percent(bytes, std::max(used, kind.worker_scratch)) << ';'
            << colour(number) << "'></b>";
        legend += text("<span>{}{} {}</span> ", key(number++), escaped(name), size_in_words(bytes));
    }
    out << "</div><small class=legend>" << legend << "</small>\n";
}

} // namespace

std::string as_page(const Summary& summary, const std::string& title) {
    std::ostringstream out;
    out << head << "<title>" << escaped(title) << "</title><h1>" << escaped(title) << "</h1><p>";
    for (const std::string& line : summary.headlines) {
        out << escaped(line) << "<br>\n";
    }
    out << "<h2>Timeline</h2><p>Each worker has a lane. A gap is a wait at a barrier. Point at an "
           "op for its name.\n";
    for (size_t i = 0; i < std::min(summary.timelines.size(), max_timelines); ++i) {
        write_timeline(out, summary.timelines[i], i);
    }
    out << "<h2>Time by op</h2><table><tr><th>Op<th>Share<th>ms<th>Runs<th>GB/s<th>Gop/s\n";
    for (const OpKind* kind : summary.kinds) {
        out << first_cell(*kind) << "<td>" << fixed(summary.share(*kind), 1) << "%<td>"
            << fixed(kind->time / 1e3, 2) << "<td>" << kind->runs << "<td>"
            << fixed(kind->gigabytes_per_second(), 1) << "<td>"
            << fixed(kind->giga_ops_per_second(), 1) << '\n';
    }
    out << "</table><h2>Scratchpad</h2><table><tr><th>Op<th>Used<th>One worker's scratch, from its "
           "first byte to its last\n";
    for (const OpKind* kind : summary.kinds) {
        out << first_cell(*kind);
        write_scratch_map(out, *kind);
    }
    out << "</table></html>\n";
    return out.str();
}

} // namespace hexloom::tools
