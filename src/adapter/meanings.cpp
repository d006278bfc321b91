#include "adapter/meanings.h"

#include <chrono>
#include <cstdlib>
#include <map>
#include <unordered_map>

#include "adapter/prober.h"
#include "diagnostics/log.h"
#include "os/file.h"
#include "os/ledger.h"
#include "os/library.h"

namespace hexloom::ggml {
namespace {

/// Of the files that have a say in a probe: the CPU backend's, ggml's and ours, and any that are
/// preloaded. Empty if one cannot be told.
std::string identity_of_libraries(ggml_backend_t cpu) {
    const char* preloaded = std::getenv("LD_PRELOAD");
    std::string identity = preloaded != nullptr ? preloaded : "";
    for (const void* address : {reinterpret_cast<const void*>(cpu->iface.graph_compute),
                                static_cast<const void*>(ggml_get_type_traits(GGML_TYPE_F32)),
                                static_cast<const void*>(probes().data())}) {
        const std::filesystem::path file = os::file_that_holds(address);
        const std::optional<os::FileStatus> now = os::status_of(file.c_str());
        if (!now) {
            return "";
        }
        identity += text(" {} {} {} {}", file.string(), now->inode, now->bytes, now->changed);
    }
    return identity;
}

class Meanings {
public:
    explicit Meanings(Options options) : options_(std::move(options)) {
        for (const Probe& probe : probes()) {
            std::span<const Probe>& own = by_op_[probe.op];
            own = {&probe - own.size(), own.size() + 1};
        }
    }

    Result<> check(const ggml_tensor& node) {
        const auto found = by_op_.find(op_of(node));
        for (const Probe& probe :
             found != by_op_.end() ? found->second : std::span<const Probe>()) {
            if ((probe.scope.applies == nullptr || probe.scope.applies(node)) &&
                !agrees(probe, node)) {
                return Error{"the program's ggml gives it another meaning"};
            }
        }
        return Done{};
    }

private:
    /// A probe's row, and the mode or the type that it takes from the node.
    using Case = std::pair<ptrdiff_t, int32_t>;

    bool agrees(const Probe& probe, const ggml_tensor& node) {
        const Case which{&probe - probes().data(), probe.scope.each_type ? node.src[0]->type
                                                   : probe.scope.mode >= 0
                                                       ? node.op_params[probe.scope.mode]
                                                       : 0};
        const std::scoped_lock lock(mutex_);
        if (const auto known = verdicts_.find(which); known != verdicts_.end()) {
            return known->second;
        }
        if (is_probing_) { // the node is the probe
            return true;
        }
        const bool verdict = find_out(probe, node, which);
        return verdicts_[which] = verdict;
    }

    bool find_out(const Probe& probe, const ggml_tensor& node, const Case& which) {
        const auto start = std::chrono::steady_clock::now();
        // Not sooner, since a program may load its CPU backend after us.
        if (!cpu_) {
            cpu_.reset(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
        }
        if (!cpu_) {
            return true;
        }
        if (!ledger_) {
            identity_ = identity_of_libraries(cpu_.get());
            ledger_.emplace("checked-ops");
        }
        const uint64_t note =
            std::hash<std::string>()(text("{} {} {}", identity_, which.first, which.second));
        if (!identity_.empty() && ledger_->has(note)) {
            return true;
        }
        const Prober::Outcome outcome = run(probe, node);
        const std::string name = probe.scope.each_type ? text("{} of {}", ggml_op_desc(&node),
                                                              ggml_type_name(node.src[0]->type))
                                                       : ggml_op_desc(&node);
        if (outcome.finding == Prober::Finding::Different) {
            log(LogLevel::Warning,
                "{} has another meaning in the program's ggml, and is left to its CPU backend: {}",
                name, outcome.detail);
        } else if (!identity_.empty()) {
            ledger_->add(note);
        }
        if (options_.verbose) {
            const std::chrono::duration<double, std::micro> time =
                std::chrono::steady_clock::now() - start;
            log(LogLevel::Info, "checked {} against the CPU backend in {:.0f} us", name,
                time.count());
        }
        return outcome.finding != Prober::Finding::Different;
    }

    Prober::Outcome run(const Probe& probe, const ggml_tensor& node) {
        if (!prober_) {
            prober_.emplace(cpu_.get(), options_);
        }
        is_probing_ = true;
        const std::unique_ptr<bool, void (*)(bool*)> reset(&is_probing_,
                                                           [](bool* flag) { *flag = false; });
        return prober_->compare(probe, node);
    }

    const Options options_;
    std::unordered_map<std::string_view, std::span<const Probe>> by_op_;
    std::recursive_mutex mutex_; ///< for the rest; importing a probe leads back here
    std::map<Case, bool> verdicts_;
    bool is_probing_ = false;
    ggml_backend_ptr cpu_;
    std::string identity_;
    std::optional<os::Ledger> ledger_;
    std::optional<Prober> prober_;
};

/// Never destroyed: a program may run graphs from its own static destructors.
std::atomic<Meanings*> the_meanings;

} // namespace

void start_checking_meanings(const Options& options) {
    if (the_meanings == nullptr) {
        the_meanings = new Meanings(options);
    }
}

Result<> check_meaning(const ggml_tensor& node) {
    Meanings* meanings = the_meanings;
    return meanings != nullptr ? meanings->check(node) : Done{};
}

} // namespace hexloom::ggml
