#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "commands.h"
#include "diagnostics/log.h"
#include "format.h"
#include "summary.h"

namespace hexloom::tools {
namespace {

std::string as_table(const Summary& summary) {
    std::string table;
    for (const std::string& line : summary.headlines) {
        table += line + '\n';
    }
    table += "\n share         ms    runs    GB/s   Gop/s  op\n";
    for (const OpKind* kind : summary.kinds) {
        table += text("{:5.1f}%{:11.2f}{:8}{:8.1f}{:8.1f}  {}\n{:45}{}: {}\n", summary.share(*kind),
                      kind->time / 1e3, kind->runs, kind->gigabytes_per_second(),
                      kind->giga_ops_per_second(), kind->name, "", kind->kernel, kind->operands);
    }
    return printable(table);
}

} // namespace

ExitCode report(const std::filesystem::path& trace, bool html) {
    const bool piped = trace == "-";
    const std::string name = piped ? "standard input" : text("'{}'", trace.string());
    std::ifstream file;
    if (!piped) {
        file.open(trace, std::ios::binary);
        file.peek(); // which is where a folder fails
        if (file.fail()) {
            return error("cannot read {}: {}", name, std::strerror(errno));
        }
    }
    TraceEvents events = HEXLOOM_TRY(
        read_events(piped ? std::cin : file).reworded("{} is not a usable trace: {}", name));
    if (events.cut) {
        log(LogLevel::Warning,
            "warning: {} is truncated inside an event; this reports the whole ones", name);
    }
    const Summary summary = summarise(std::move(events));
    std::cout << (html ? as_page(summary, piped ? "Trace" : trace.filename().string())
                       : as_table(summary));
    return 0;
}

} // namespace hexloom::tools
