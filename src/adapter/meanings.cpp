#include "adapter/meanings.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <random>

#include "adapter/backend.h"
#include "base/scope_exit.h"
#include "diagnostics/log.h"
#include "os/file.h"
#include "os/ledger.h"
#include "os/library.h"
#include "os/path.h"
#include "targets/checked/checked.h"
#include "targets/cpu/cpu.h"

namespace hexloom::ggml {
namespace {

/// Several times what a probe takes, in case a changed op reads or writes more.
constexpr size_t probe_buffer_bytes = 256 << 10;

Options options_for_probes(const Options& given) {
    return {.isa = given.isa, .workers = 1, .tile_at_first_use = false, .matrix_unit = false};
}

std::vector<std::unique_ptr<Device>> device_for_probes(const Options& options) {
    Result<std::unique_ptr<Device>> cpu = open_cpu(options);
    std::vector<std::unique_ptr<Device>> devices;
    devices.push_back(cpu ? std::move(*cpu) : open_checked(options));
    return devices;
}

/// ggml cannot quantise to every type without more data. So each block is random bytes, drawn until
/// they stand for numbers of a moderate size.
void fill_with_blocks(ggml_tensor& tensor, uint32_t seed) {
    const ggml_type_traits& traits = *ggml_get_type_traits(tensor.type);
    std::minstd_rand random(seed + 1);
    std::vector<float> values(traits.blck_size);
    const auto is_moderate = [&](const uint8_t* block) {
        traits.to_float(block, values.data(), traits.blck_size);
        return std::ranges::all_of(values, [](float x) { return std::abs(x) <= 4; }) &&
               std::ranges::any_of(values, [](float x) { return std::abs(x) >= 0.25F; });
    };
    auto* const start = static_cast<uint8_t*>(tensor.data);
    for (uint8_t* block = start; block < start + ggml_nbytes(&tensor); block += traits.type_size) {
        for (int draws = 0; draws < 1000 && traits.to_float != nullptr; ++draws) {
            std::generate_n(block, traits.type_size,
                            [&] { return static_cast<uint8_t>(random() >> 8); });
            if (is_moderate(block)) {
                break;
            }
            std::fill_n(block, traits.type_size, 0);
        }
    }
}

void fill_source(ggml_tensor& tensor, const ProbeTensor& wanted, uint32_t seed) {
    const Type type = type_of(tensor.type).value_or(Type::I8);
    if (is_real(type) && !is_float(type)) {
        fill_with_blocks(tensor, seed);
        return;
    }
    auto* const data = static_cast<uint8_t*>(tensor.data);
    // The powers of 3 run through all of 1 to 256 modulo 257, so a sort meets no tie.
    uint32_t power = 31 * seed + 11;
    for (size_t i = 0; i < ggml_nbytes(&tensor) / info(type).bytes; ++i) {
        power = i % 256 == 255 ? power % 256 + 1 : power * 27 % 257;
        const float share =
            static_cast<float>(power % (wanted.steps + 1)) / static_cast<float>(wanted.steps);
        const float value = wanted.low + (wanted.high - wanted.low) * share;
        const auto index = [&] { return (3 * i + seed) % static_cast<size_t>(wanted.high); };
        switch (type) {
        case Type::F32: write_as(data + 4 * i, value); break;
        case Type::F16: write_as(data + 2 * i, ggml_fp32_to_fp16(value)); break;
        case Type::BF16:
            write_as(data + 2 * i, static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16));
            break;
        case Type::I32: write_as(data + 4 * i, static_cast<int32_t>(index())); break;
        default: write_as(data + 8 * i, static_cast<int64_t>(index()));
        }
    }
}

/// Leaves zeros in their place.
std::vector<float> take_results(ggml_tensor& node) {
    const ggml_type_traits& traits = *ggml_get_type_traits(node.type);
    std::vector<float> values(ggml_nbytes(&node) / traits.type_size);
    if (node.type == GGML_TYPE_I32) {
        std::transform(static_cast<const int32_t*>(node.data),
                       static_cast<const int32_t*>(node.data) + values.size(), values.begin(),
                       [](int32_t index) { return static_cast<float>(index); });
    } else if (node.type == GGML_TYPE_F32) {
        std::memcpy(values.data(), node.data, ggml_nbytes(&node));
    } else {
        traits.to_float(node.data, values.data(), std::ssize(values));
    }
    std::memset(node.data, 0, ggml_nbytes(&node));
    return values;
}

ggml_tensor* build_probe(const Probe& probe, const ggml_tensor& like, ggml_context* context,
                         ggml_backend_buffer_t buffer) {
    auto* next = static_cast<uint8_t*>(buffer->iface.get_base(buffer));
    const auto place = [&](const ProbeTensor& wanted, ggml_type type) {
        std::array<int64_t, 4> shape = wanted.shape;
        std::ranges::replace(shape, 0, 1);
        ggml_tensor* tensor = ggml_new_tensor(context, type, 4, shape.data());
        tensor->buffer = buffer;
        tensor->data = next;
        std::memset(next, 0, ggml_nbytes(tensor));
        next += align_up(ggml_nbytes(tensor), region_alignment);
        return tensor;
    };
    ggml_tensor* node = place(probe.result, probe.result.type);
    node->op = like.op;
    for (uint32_t i = 0; i < std::size(probe.sources); ++i) {
        if (const ProbeTensor& source = probe.sources[i]; source.shape[0] != 0) {
            node->src[i] =
                place(source, i == 0 && probe.scope.each_type ? like.src[0]->type : source.type);
            fill_source(*node->src[i], source, i);
        }
    }
    std::ranges::transform(probe.params, node->op_params, &ProbeWord::bits);
    if (probe.scope.mode >= 0) {
        node->op_params[probe.scope.mode] = like.op_params[probe.scope.mode];
    }
    ggml_set_output(node);
    return node;
}

// ggml aborts on a node that breaks its rules, and a changed op may have new ones. It calls back
// first, and from there a probe jumps out. With one thread, the CPU backend holds no lock then.
// NOLINTBEGIN(cert-err52-cpp): an exception could not pass ggml's C
thread_local std::jmp_buf* way_out = nullptr;
std::atomic<ggml_abort_callback_t> programs_abort_callback;

void leave_probe(const char* message) {
    if (way_out != nullptr) {
        std::longjmp(*way_out, 1);
    }
    if (const ggml_abort_callback_t callback = programs_abort_callback) {
        callback(message);
    } else {
        static_cast<void>(std::fprintf(stderr, "%s\n", message));
    }
}

ggml_status compute_or_trap(ggml_backend_t cpu, ggml_cgraph* graph) {
    std::jmp_buf way;
    way_out = &way;
    programs_abort_callback = ggml_set_abort_callback(leave_probe);
    const ScopeExit disarm([] {
        ggml_set_abort_callback(programs_abort_callback);
        way_out = nullptr;
    });
    if (setjmp(way) != 0) {
        return GGML_STATUS_ABORTED;
    }
    return ggml_backend_graph_compute(cpu, graph);
}
// NOLINTEND(cert-err52-cpp)

/// Of the files that have a say in a probe: the CPU backend's, ggml's and ours, and any that are
/// preloaded. Empty if one cannot be told.
std::string identity_of_libraries(ggml_backend_t cpu) {
    const char* preloaded = std::getenv("LD_PRELOAD");
    std::string identity = preloaded != nullptr ? preloaded : "";
    for (const void* address : {reinterpret_cast<const void*>(cpu->iface.graph_compute),
                                static_cast<const void*>(ggml_get_type_traits(GGML_TYPE_F32)),
                                static_cast<const void*>(probes().data())}) {
        const std::string file = os::utf8_of(os::file_that_holds(address));
        const std::optional<os::FileStatus> now = os::status_of(file.c_str());
        if (!now) {
            return "";
        }
        identity += text(" {} {} {} {}", file, now->inode, now->bytes, now->changed);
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
        const ScopeExit reset([&] { is_probing_ = false; });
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

Prober::Prober(ggml_backend_t cpu, const Options& options)
    : cpu_(cpu),
      registry_(device_for_probes(options_for_probes(options)), options_for_probes(options)) {
    set_cpu_threads(cpu, 1);
    DeviceEntry& device = registry_.devices.front();
    buffer_.reset(
        device.buffers.handle.iface.alloc_buffer(&device.buffers.handle, probe_buffer_bytes));
    ours_.reset(buffer_ ? make_backend(device.shared, &device.handle) : nullptr);
    if (!ours_) {
        throw std::bad_alloc();
    }
}

Prober::Outcome Prober::compare(const Probe& probe, const ggml_tensor& like) {
    std::vector<std::max_align_t> memory((32 << 10) / sizeof(std::max_align_t));
    const ggml_context_ptr context(
        ggml_init({memory.size() * sizeof memory[0], memory.data(), true}));
    ggml_tensor* node = build_probe(probe, like, context.get(), buffer_.get());
    ggml_cgraph* graph = ggml_new_graph_custom(context.get(), 16, false);
    ggml_build_forward_expand(graph, node);

    const SharedDevice& device = registry_.devices.front().shared;
    if (const Result<> supported = check_support(*node, device); !supported) {
        return {Finding::Refused, supported.error().message};
    }
    if (!ggml_backend_supports_op(cpu_, node)) {
        return {Finding::Refused, "the CPU backend does not compute it"};
    }
    if (ggml_backend_graph_compute(ours_.get(), graph) != GGML_STATUS_SUCCESS) {
        throw std::bad_alloc();
    }
    const std::vector<float> ours = take_results(*node);
    if (compute_or_trap(cpu_, graph) != GGML_STATUS_SUCCESS) {
        return {Finding::Different, "it rejects a small example"};
    }
    const std::vector<float> theirs = take_results(*node);
    for (size_t i = 0; i < ours.size(); ++i) {
        const bool is_near =
            std::isfinite(theirs[i]) &&
            std::abs(ours[i] - theirs[i]) <= probe.tolerance * (1 + std::abs(theirs[i]));
        if (ours[i] != theirs[i] && !is_near) {
            return {Finding::Different,
                    text("a small example gives {:g} in place of {:g}", theirs[i], ours[i])};
        }
    }
    return {Finding::Same, ""};
}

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
