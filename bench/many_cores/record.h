#pragma once

// Times each task of a batch on one core of this machine.

#include <map>
#include <string>

#include "scheduler.h"

namespace hexloom::many_cores {

double median(std::vector<double> samples);

/// Lists of samples, by name. Commands that differ only in where their tensors lie share theirs.
class Recording {
public:
    void load(const std::string& file);
    void save(const std::string& file) const;

    /// Runs the batch on the calling thread. Pass 0 takes each command at once. Later ones start it
    /// afresh at several tasks, to learn what a worker's first task costs.
    Status record(const std::string& work, const BatchView& batch, WorkFunction* kernels,
                  uint32_t pass);
    /// Whether each of its commands has been through that pass.
    [[nodiscard]] bool has(const std::string& work, const BatchView& batch, uint32_t pass) const;
    [[nodiscard]] Timing timing(const std::string& work, const BatchView& batch,
                                uint32_t command) const;

    std::map<std::string, std::vector<double>> samples;
};

} // namespace hexloom::many_cores
