// The child of a fork has its parent's contexts and buffers, but none of their threads.

#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "adapter/backend.h"
#include "support/harness.h"

namespace hexloom::test::fork_test {
namespace {

#ifdef __SANITIZE_THREAD__
constexpr bool child_may_start_threads = false;
#elif defined(__has_feature)
constexpr bool child_may_start_threads = !__has_feature(thread_sanitizer);
#else
constexpr bool child_may_start_threads = true;
#endif

/// Runs `body` in a child, and expects it to return true.
void expect_of_child(const std::function<bool()>& body) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(30); // ends one that hangs
        _exit(body() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
}

/// Large enough for every worker to have a task.
void product(Builder& g) {
    g.output(ggml_mul_mat(g, g.weight(GGML_TYPE_Q8_0, {256, 1024}), g.input({256, 2})));
}

struct Loaded {
    Loaded(const Target& target, const char* devices)
        : backend(std::in_place, target, Settings{{"DEVICES", devices}}),
          program(std::in_place, *backend, product) {}

    bool free() {
        program.reset();
        backend.reset();
        return true;
    }

    std::optional<Backend> backend;
    std::optional<Program> program;
};

ON_EVERY_TARGET(Fork);

TEST_P(Fork, TheChildComputesAndFreesWhatItsParentHasUsed) {
    for (const char* devices : {"1", "2", "HTP0[0-1]"}) {
        SCOPED_TRACE(devices);
        Loaded loaded(GetParam(), devices);
        const bool is_npu = ggml::stream_of(*loaded.backend)->device().device->is_npu();
        ASSERT_EQ(loaded.program->compute(), GGML_STATUS_SUCCESS);
        const std::vector<Values> expected = loaded.program->results();
        expect_of_child([&] { return loaded.free(); });
        if (child_may_start_threads) {
            expect_of_child([&] {
                const LogCapture log;
                const bool computes = loaded.program->compute() == GGML_STATUS_SUCCESS;
                return (is_npu ? !computes : computes && loaded.program->results() == expected) &&
                       loaded.free();
            });
        }
        EXPECT_EQ(loaded.program->results(), expected);
        ASSERT_EQ(loaded.program->compute(), GGML_STATUS_SUCCESS);
        EXPECT_EQ(loaded.program->results(), expected);
    }
}

TEST_P(Fork, TheChildFreesAModelThatHasJustBeenLoaded) {
    const ggml_context_ptr context(ggml_init({.mem_size = 1 << 12, .no_alloc = true}));
    ggml_tensor* weight = ggml_new_tensor_2d(context.get(), GGML_TYPE_Q8_0, 1024, 64);
    // A thread prefaults so large a buffer, and waits for the writer to go on.
    ggml_backend_buffer_ptr buffer(ggml_backend_alloc_buffer(backend(), 16 << 20));
    ggml_backend_buffer_set_usage(buffer.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    ggml_backend_tensor_alloc(buffer.get(), weight, ggml_backend_buffer_get_base(buffer.get()));
    ggml_backend_tensor_set(weight, Bytes(ggml_nbytes(weight)).data(), 0, ggml_nbytes(weight));
    expect_of_child([&] {
        buffer.reset();
        return true;
    });
}

TEST_P(Fork, TheChildHasTheResultsOfQueuedWork) {
    Loaded loaded(GetParam(), "2");
    Stream& stream = *ggml::stream_of(*loaded.backend);
    std::atomic<bool> is_done = false;
    {
        const std::unique_lock lock = stream.device().lock();
        stream.queue_step([&] {
            std::this_thread::sleep_for(std::chrono::milliseconds(20));
            is_done = true;
        });
    }
    expect_of_child([&] { return is_done && loaded.free(); });
}

TEST_P(Fork, TheChildDoesNotWaitForAnotherThreadsGraph) {
    Loaded loaded(GetParam(), "1");
    struct Pause {
        std::promise<void> reached, over;
        std::future<void> end = over.get_future();
        bool has_been = false;
    } pause;
    const auto stand_still = [](void* context) {
        if (Pause& its = *static_cast<Pause*>(context); !std::exchange(its.has_been, true)) {
            its.reached.set_value();
            its.end.wait();
        }
        return false;
    };
    ggml::stream_of(*loaded.backend)->set_abort({stand_still, &pause});
    std::future<void> reached = pause.reached.get_future();
    auto status = std::async(std::launch::async, [&] { return loaded.program->compute(); });
    reached.wait();
    expect_of_child([&] { return loaded.free(); });
    pause.over.set_value();
    EXPECT_EQ(status.get(), GGML_STATUS_SUCCESS);
}

} // namespace
} // namespace hexloom::test::fork_test
