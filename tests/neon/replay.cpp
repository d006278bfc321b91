// Runs the Job in a file with the best kernels that the processor allows. It needs no ggml, so it
// can be cross-built and run under an emulator.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "job.h"
#include "targets/cpu/cpu.h"

int main(int count, char** arguments) {
    using namespace hexloom;
    const int file = count == 2 ? open(arguments[1], O_RDWR) : -1;
    void* mapped =
        mmap(nullptr, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED) {
        return 1;
    }
    auto& job = *static_cast<test::Job*>(mapped);
    WorkFunction* work = nullptr;
    for (const InstructionSet& set : instruction_sets()) {
        if (set.usable) {
            work = set.work;
            std::strncpy(job.instruction_set, set.name, sizeof job.instruction_set - 1);
        }
    }
    if (work == nullptr) {
        return 0;
    }

    MappedBuffer buffers[test::Job::most_parts];
    for (uint32_t i = 0; i < job.parts; ++i) {
        buffers[i] = {job.part(i), job.bytes[i]};
    }
    const Platform platform{.relax = [](uint32_t) {}};
    Run run{.platform = &platform};
    job.status =
        decode(job.part(0), job.bytes[0], buffers + 1, job.parts - 1, job.scratch_bytes, run.batch);
    if (job.status == Status::Ok) {
        std::vector<uint32_t> counters(run_counters(*run.batch.header));
        std::vector<uint8_t> scratch(job.scratch_bytes + region_alignment);
        run.counters = counters.data();
        Worker worker{.scratch = scratch.data() +
                                 -reinterpret_cast<uintptr_t>(scratch.data()) % region_alignment};
        work(run, worker);
        job.status = static_cast<Status>(run.status);
    }
    return 0;
}
