// Preloaded into stock programs. llama.cpp prints from a thread for which it does not wait when it
// exits, so a busy machine loses the end of its output. Pausing that thread prints what is queued.

// These are libllama-common's, and null in a program without it.
struct common_log; // NOLINT(readability-identifier-naming)
[[gnu::weak]] common_log* common_log_main();
[[gnu::weak]] void common_log_pause(common_log* log);

namespace {

[[gnu::destructor]] void drain_log() {
    if (common_log_main != nullptr && common_log_pause != nullptr) {
        common_log_pause(common_log_main());
    }
}

} // namespace
