#pragma once

// How a host's workers claim tasks, and tell each other that they are done. A cache line takes
// 20 to 120 ns to move between cores, and a stage of one token may last only a few microseconds.
// So no worker touches more than a few lines, and no line is written by more than a few workers.
//
// Each worker owns a run of neighbouring tasks. When that is used up it probes the runs of others:
// all of a few, and of many only those 1, 2, 4, 8 and so on places further. Whoever takes the last
// task of a run also goes on to the next run. So worker 0 reaches every task, even if it is alone.
//
// Finished tasks are counted up a tree, by the runs that they came from. A node covers eight runs,
// or eight nodes, and whoever completes it carries its count up. The root is the stage's word,
// which waiting workers read.

#include "device/exec/call.h"

namespace hexloom::HEXLOOM_ISA {

/// One worker's way through the tasks of a command.
class Claims {
public:
    Claims(Run& run, uint32_t worker) : run_(run), worker_(worker) {}

    void begin(uint32_t command) {
        command_ = command;
        tasks_ = run_.batch.commands[command].tasks;
        for (stage_end_ = larger(stage_end_, command);
             stage_end_ + 1 < header_.commands &&
             run_.batch.commands[stage_end_].barrier_after == 0;) {
            ++stage_end_;
        }
        visit(worker_);
        // Among many workers, one with no run would only race an owner for the task whose weights
        // that has prefetched. But an owner may still be busy with an earlier command of the stage.
        const bool starts_stage =
            command == 0 || run_.batch.commands[command - 1].barrier_after != 0;
        const bool rests = header_.workers > fan_in && first_ == end_ && starts_stage;
        distance_ = rests ? header_.workers : 1;
    }

    /// The task that it gave before must be done.
    bool next(uint32_t& task) {
        while (!take(task)) {
            report();
            if (took_last_ && end_ < tasks_) {
                visit(owner_of(end_, tasks_, header_.workers));
            } else if (distance_ < header_.workers) {
                visit((worker_ + distance_) % header_.workers);
                distance_ += header_.workers <= fan_in ? 1 : distance_;
            } else {
                return false;
            }
        }
        task += run_.batch.commands[command_].first_task;
        return true;
    }

private:
    [[nodiscard]] uint32_t first_of(uint32_t owner) const {
        return start_of_run(smaller(owner, header_.workers), tasks_, header_.workers);
    }
    [[nodiscard]] uint32_t* row(size_t number) const {
        return run_.counters + number * counter_row(header_);
    }

    void visit(uint32_t owner) {
        owner_ = owner;
        first_ = first_of(owner);
        end_ = first_of(owner + 1);
        took_last_ = false;
    }

    bool take(uint32_t& task) {
        const uint32_t count = end_ - first_;
        uint32_t* taken = row(owner_) + command_;
        // A probe only reads, which leaves the owner its copy of the line.
        const bool probes = owner_ != worker_ && held_ == 0;
        if (count == 0 || took_last_ ||
            (probes && __atomic_load_n(taken, __ATOMIC_RELAXED) >= count)) {
            return false;
        }
        const uint32_t mine = __atomic_fetch_add(taken, 1, __ATOMIC_RELAXED);
        task = first_ + mine;
        took_last_ = mine + 1 == count;
        held_ += mine < count ? 1 : 0;
        return mine < count;
    }

    void report() {
        uint32_t count = held_;
        held_ = 0;
        size_t level = header_.workers + 1; // its first row
        for (uint32_t runs = fan_in; count > 0 && runs < header_.workers; runs *= fan_in) {
            const uint32_t node = owner_ / runs;
            const uint32_t all = first_of((node + 1) * runs) - first_of(node * runs);
            uint32_t* done = row(level + node) + header_.counters + counter_padding + command_;
            const bool completes =
                count == all || __atomic_fetch_add(done, count, __ATOMIC_ACQ_REL) + count == all;
            count = completes ? all : 0;
            level += ceil_div(header_.workers, runs);
        }
        if (count > 0) {
            __atomic_fetch_add(row(header_.workers) + stage_end_, count, __ATOMIC_RELEASE);
        }
    }

    Run& run_;
    const BatchHeader& header_ = *run_.batch.header;
    uint32_t worker_;
    uint32_t command_ = 0;
    uint32_t tasks_ = 0;
    uint32_t stage_end_ = 0; ///< the last command of its stage
    uint32_t distance_ = 0;  ///< of the next run to probe

    // The run at hand.
    uint32_t owner_ = 0;
    uint32_t first_ = 0;
    uint32_t end_ = 0;
    uint32_t held_ = 0; ///< tasks that were taken from it, and not reported yet
    bool took_last_ = false;
};

} // namespace hexloom::HEXLOOM_ISA
