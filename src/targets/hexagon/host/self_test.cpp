// The cases of the self-test. device/unit_checks.h has the part that runs when a session starts.

#include "targets/hexagon/host/self_test.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "targets/hexagon/host/trial.h"

namespace hexloom::npu {
namespace {

using Numbers = std::vector<double>;
using Random = std::minstd_rand;

enum class Unit : uint8_t { Vector, Halves, ExactHalves, Bytes, Amx };

struct SelfTestCase {
    const char* name;
    void (*build)(Trial& trial, const SelfTestCase& its, Random& random);
    Unit unit;
    uint64_t tokens;
    uint64_t size;    ///< rows of weights, or keys
    double tolerance; ///< of results, whose size is about 1
    Type cache = Type::F16;
    /// A layer has Q8_0, Q4_K and F16 weights and a softmax too, and each product once more for its
    /// first token alone.
    bool is_broad = false;
};

/// Whole multiples of `step`, from -range to range.
Numbers multiples(Random& random, uint64_t count, int range, double step) {
    Numbers numbers(count);
    for (double& number : numbers) {
        number = (static_cast<int>(random() % (2 * range + 1)) - range) * step;
    }
    return numbers;
}

constexpr uint64_t depth = 512;

/// Bytes in ggml's layout, and the numbers that they stand for.
struct Quantised {
    std::vector<uint8_t> bytes;
    Numbers values;
};

Quantised random_blocks(Random& random, Type type, uint64_t rows) {
    Quantised blocks{std::vector<uint8_t>(row_bytes(type, depth) * rows), Numbers(depth * rows)};
    std::ranges::generate(blocks.bytes, [&] { return static_cast<uint8_t>(random() >> 8); });
    return blocks;
}

/// [F16 scale][16 bytes: values 0 to 15 in the low halves, 16 to 31 in the high]
Quantised q4_0_weights(Random& random, uint64_t rows) {
    Quantised weights = random_blocks(random, Type::Q4_0, rows);
    constexpr std::pair<uint16_t, double> scales[] = {{0x2400, 0x1p-6}, {0xA000, -0x1p-7}, {0, 0}};
    for (size_t block = 0; block < weights.values.size() / 32; ++block) {
        uint8_t* bytes = &weights.bytes[block * 18];
        const auto [half, scale] = scales[block % 7 % 3];
        write_as(bytes, half);
        for (size_t i = 0; i < 32; ++i) {
            weights.values[block * 32 + i] = ((bytes[2 + i % 16] >> i / 16 * 4 & 15) - 8) * scale;
        }
    }
    return weights;
}

/// [F16 scale][32 signed bytes]
Quantised q8_0_weights(Random& random, uint64_t rows) {
    Quantised weights = random_blocks(random, Type::Q8_0, rows);
    for (size_t block = 0; block < weights.values.size() / 32; ++block) {
        uint8_t* bytes = &weights.bytes[block * 34];
        write_as(bytes, static_cast<uint16_t>(block % 3 == 0 ? 0x9400 : 0x1400));
        for (size_t i = 0; i < 32; ++i) {
            weights.values[block * 32 + i] =
                static_cast<int8_t>(bytes[2 + i]) * (block % 3 == 0 ? -0x1p-10 : 0x1p-10);
        }
    }
    return weights;
}

/// [F16 scale of scales][F16 scale of minimums][12 bytes: a 6-bit scale and minimum for each 32
/// values][128 bytes: each 32 hold 32 values in their low halves, and the next in their high]
Quantised q4_k_weights(Random& random, uint64_t rows) {
    Quantised weights = random_blocks(random, Type::Q4_K, rows);
    for (size_t block = 0; block < weights.values.size() / 256; ++block) {
        uint8_t* bytes = &weights.bytes[block * 144];
        write_as(bytes, uint16_t{0x0C00});
        write_as(bytes + 2, uint16_t{0x1800});
        for (size_t i = 0; i < 256; ++i) {
            const uint8_t* packed = bytes + 4 + i / 32 % 4;
            const auto six_bits = [&](size_t which) {
                const int own = packed[4 * which];
                return i < 128 ? own & 63 : (own >> 6) * 16 + (packed[8] >> 4 * which & 15);
            };
            const int quant = bytes[16 + i / 64 * 32 + i % 32] >> i / 32 % 2 * 4 & 15;
            weights.values[block * 256 + i] = quant * six_bits(0) * 0x1p-12 - six_bits(1) * 0x1p-9;
        }
    }
    return weights;
}

/// [128 bytes of low four bits][64 of high two bits][a signed scale for each 16 values][F16 scale]
Quantised q6_k_weights(Random& random, uint64_t rows) {
    Quantised weights = random_blocks(random, Type::Q6_K, rows);
    for (size_t block = 0; block < weights.values.size() / 256; ++block) {
        uint8_t* bytes = &weights.bytes[block * 210];
        write_as(bytes + 208, uint16_t{0x0400});
        for (size_t i = 0; i < 256; ++i) {
            const int low = bytes[i / 128 * 64 + i % 64] >> i % 128 / 64 * 4 & 15;
            const int high = bytes[128 + i / 128 * 32 + i % 32] >> i % 128 / 32 * 2 & 3;
            weights.values[block * 256 + i] =
                (high * 16 + low - 32) * static_cast<int8_t>(bytes[192 + i / 16]) * 0x1p-14;
        }
    }
    return weights;
}

/// Each row has one magnitude, so it loses nothing when it is quantised. It has a block of 32
/// zeros, and every other row has one of 256, whose scales must not become 0/0.
Numbers activations(Random& random, uint64_t tokens) {
    Numbers numbers = multiples(random, tokens * depth, 1, 0.375);
    for (size_t i = 0; i < numbers.size(); ++i) {
        const size_t token = i / depth;
        const bool zero = i % depth / 32 == 2 || (token % 2 == 0 && i % depth >= 256);
        numbers[i] *= zero ? 0 : static_cast<double>(token + 1);
    }
    return numbers;
}

void read_rows(Op& op, RowProgram& program, const View& source) {
    program.source.tensor = op.add(source, Use::Read);
    std::ranges::copy(source.shape, program.shape);
}

void add_step(Trial& trial, Step step, const View& from, const View& to) {
    Op& op = trial.add(RowsOp{});
    auto& rows = op.as<RowsOp>();
    read_rows(op, rows.program, from);
    rows.program.steps.push(step);
    rows.sink.tensor = op.add(to, Use::Write);
}

/// A norm; its products with Q4_0, Q6_K and F32 weights; and its SiLU.
void build_layer(Trial& trial, const SelfTestCase& its, Random& random) {
    constexpr float epsilon = 1e-3F;
    const Shape shape{depth, its.tokens, 1, 1};
    Numbers normal = activations(random, its.tokens);
    const View input = trial.input(Type::F32, shape, normal);
    for (auto row = normal.begin(); row != normal.end(); row += depth) {
        const double squares = std::inner_product(row, row + depth, row, 0.0);
        std::for_each(row, row + depth,
                      [&](double& x) { x /= std::sqrt(squares / depth + epsilon); });
    }
    const View normed = trial.result("a norm", shape, normal, 2e-5);
    add_step(trial, {.op = StepOp::RmsNorm, .a = epsilon}, input, normed);

    const auto add_product = [&](const char* name, const View& weights, const Numbers& values) {
        const uint64_t rows = weights.shape[1];
        Numbers sums(its.tokens * rows);
        for (size_t i = 0; i < sums.size(); ++i) {
            const double* row = &values[i % rows * depth];
            sums[i] = std::transform_reduce(row, row + depth, &normal[i / rows * depth], 0.0);
        }
        const auto multiply = [&](uint64_t tokens) {
            const View output =
                trial.result(name, {rows, tokens, 1, 1},
                             Numbers(sums.data(), sums.data() + tokens * rows), its.tolerance);
            View first_rows = normed;
            first_rows.shape[1] = tokens;
            Op& op = trial.add(MatMulOp{.exact_sums = its.unit == Unit::ExactHalves});
            auto& matmul = op.as<MatMulOp>();
            matmul.parts[0].weight = op.add(weights, Use::Read);
            read_rows(op, matmul.activations, first_rows);
            matmul.parts[0].output = op.add(output, Use::Write);
        };
        multiply(its.tokens);
        if (its.is_broad) {
            multiply(1);
        }
    };
    const Quantised four = q4_0_weights(random, its.size);
    add_product("a Q4_0 matmul", trial.tiled(Type::Q4_0, {depth, its.size, 1, 1}, four.bytes),
                four.values);
    if (its.unit == Unit::ExactHalves || its.unit == Unit::Bytes) {
        return;
    }
    const Shape strip{depth, 32, 1, 1};
    const Quantised six = q6_k_weights(random, strip[1]);
    add_product("a Q6_K matmul", trial.tiled(Type::Q6_K, strip, six.bytes), six.values);
    const Numbers floats = multiples(random, depth * strip[1], 7, 0x1p-6);
    add_product("an F32 matmul", trial.input(Type::F32, strip, floats), floats);

    Numbers activated = normal;
    std::ranges::for_each(activated, [](double& x) { x /= 1 + std::exp(-x); });
    add_step(trial, {.op = StepOp::Silu}, normed, trial.result("SiLU", shape, activated, 1e-4));
    if (!its.is_broad) {
        return;
    }
    const Quantised eight = q8_0_weights(random, strip[1]);
    add_product("a Q8_0 matmul", trial.tiled(Type::Q8_0, strip, eight.bytes), eight.values);
    const Quantised minimums = q4_k_weights(random, strip[1]);
    add_product("a Q4_K matmul", trial.tiled(Type::Q4_K, strip, minimums.bytes), minimums.values);
    add_product("an F16 matmul", trial.input(Type::F16, strip, floats), floats);

    Numbers shares = normal;
    for (auto row = shares.begin(); row != shares.end(); row += depth) {
        std::for_each(row, row + depth, [](double& x) { x = std::exp(x); });
        const double total = std::accumulate(row, row + depth, 0.0);
        std::for_each(row, row + depth, [&](double& x) { x /= total; });
    }
    add_step(trial, {.op = StepOp::Softmax, .a = 1}, normed,
             trial.result("a softmax", shape, std::move(shares), 1e-6));
}

/// Two heads on one KV head. The mask hides keys whose values are far larger than the others.
void build_attention(Trial& trial, const SelfTestCase& its, Random& random) {
    constexpr uint64_t width = 64;
    constexpr uint64_t heads = 2;
    constexpr double scale = 0.25;
    const uint64_t count = its.size;
    const Numbers queries = multiples(random, heads * its.tokens * width, 8, 0.125);
    const Numbers keys = multiples(random, count * width, 8, 0.125);
    Numbers values = multiples(random, count * width, 16, 0.25);
    // The kernels that stay in tiles take no mask but one of zeros and minus infinities.
    const bool plain_mask = its.unit == Unit::Halves || its.unit == Unit::Bytes;
    Numbers mask = multiples(random, its.tokens * count, plain_mask ? 0 : 4, 0.25);
    for (size_t i = 0; i < mask.size(); ++i) {
        const size_t key = i % count;
        mask[i] = key % 5 == 0 || key + its.tokens > count + i / count ? -INFINITY : mask[i];
    }
    for (size_t i = 0; i < values.size(); ++i) {
        values[i] *= i / width % 5 == 0 ? 256 : 1;
    }
    Numbers right(its.tokens * heads * width);
    for (size_t row = 0; row < its.tokens * heads; ++row) {
        const size_t token = row / heads;
        const double* query = &queries[(row % heads * its.tokens + token) * width];
        double* output = &right[row * width];
        double total = 0;
        for (size_t key = 0; key < count; ++key) {
            const double score = std::inner_product(query, query + width, &keys[key * width], 0.0);
            const double weight = std::exp(score * scale + mask[token * count + key]);
            total += weight;
            for (size_t i = 0; i < width; ++i) {
                output[i] += weight * values[key * width + i];
            }
        }
        std::for_each(output, output + width, [&](double& x) { x /= total; });
    }
    Op& op = trial.add(AttentionOp{.scale = scale});
    auto& attention = op.as<AttentionOp>();
    const auto read = [&](Type type, const Shape& shape, const Numbers& numbers) {
        return op.add(trial.input(type, shape, numbers), Use::Read);
    };
    attention.query = read(Type::F32, {width, its.tokens, heads, 1}, queries);
    attention.key = read(its.cache, {width, count, 1, 1}, keys);
    attention.value = read(its.cache, {width, count, 1, 1}, values);
    attention.mask = read(Type::F16, {count, its.tokens, 1, 1}, mask);
    attention.output = op.add(
        trial.result("attention", {width, heads, its.tokens, 1}, std::move(right), its.tolerance),
        Use::Write);
}

// The matrix unit rounds what goes in to F16 or to 8 bits, and what comes out to F16.
constexpr SelfTestCase self_test_cases[] = {
    {"one token", build_layer, Unit::Vector, 1, 512, 1e-4},
    {"a few tokens", build_layer, Unit::Vector, 9, 32, 1e-4},
    {"one token", build_attention, Unit::Vector, 1, 160, 1e-4},
    {"one token in F16", build_attention, Unit::Halves, 1, 256, 1e-2},
    {"one token with a Q8_0 cache", build_attention, Unit::Halves, 1, 64, 1e-2, Type::Q8_0},
    {"a prompt", build_attention, Unit::Vector, 16, 64, 1e-4},
    {"a prompt in F16", build_layer, Unit::Halves, 32, 32, 1e-2},
    {"a prompt in F16", build_attention, Unit::Halves, 16, 64, 1e-2},
    {"a prompt with exact sums", build_layer, Unit::ExactHalves, 32, 32, 5e-3},
    {"a prompt with a biased mask", build_attention, Unit::ExactHalves, 16, 64, 1e-2},
    {"a prompt in int8", build_layer, Unit::Bytes, 64, 32, 5e-2},
    {"a prompt in int8", build_attention, Unit::Bytes, 16, 64, 5e-2, Type::Q8_0},
};

// Every program on a host waits for these at its start, so they are small.
constexpr SelfTestCase host_vector_cases[] = {
    {"a layer", build_layer, Unit::Vector, 11, 32, 1e-4, Type::F16, true},
    {"one token", build_attention, Unit::Vector, 1, 80, 1e-4},
    {"a prompt with a Q8_0 cache", build_attention, Unit::Vector, 16, 64, 1e-4, Type::Q8_0},
};

// AMX makes exact sums. The vector units take the token that is left over.
constexpr SelfTestCase amx_cases[] = {
    {"a prompt", build_layer, Unit::Amx, 2 * amx_tokens + 1, 32, 1e-4, Type::F16, true},
};

constexpr size_t trial_bytes = 512 << 10;

Result<> run_cases(Device& device, std::span<const SelfTestCase> cases,
                   const std::function<void(const Plan&)>& observe) {
    Result<std::unique_ptr<Memory>> memory = device.allocate(trial_bytes);
    if (!memory) {
        return memory.error();
    }
    // All cases use the same addresses, so a cache that keeps an earlier one's bytes shows.
    Buffer buffer(std::move(*memory));
    Random random(1); // NOLINT(cert-msc51-cpp)
    for (const SelfTestCase& its : cases) {
        Machine machine = device.machine(0);
        const Type input = its.unit == Unit::Bytes || its.unit == Unit::Amx ? Type::I8 : Type::F16;
        if (its.unit != Unit::Vector && machine.matrix_unit_for(input) == nullptr) {
            continue;
        }
        machine.matmul = machine.attention = its.unit == Unit::Vector  ? Ceiling::Vector
                                             : its.unit == Unit::Bytes ? Ceiling::Integers
                                                                       : Ceiling::Matrix;
        buffer.fill(0, trial_bytes, 0); // and so forgets the tiles
        Trial trial(buffer);
        its.build(trial, its, random);
        const Result<Plan> plan = trial.plan(machine);
        if (plan && observe) {
            observe(*plan);
        }
        if (const Result<> passed = plan ? trial.run(device, *plan) : plan.error(); !passed) {
            return error("for {}, {}", its.name, passed.error().message);
        }
    }
    return Done{};
}

} // namespace

Result<> check_known_answers(Device& device, const std::function<void(const Plan&)>& observe) {
    return run_cases(device, self_test_cases, observe);
}

Result<> check_host_answers(Device& device) {
    return device.machine(0).matrix_unit ? run_cases(device, amx_cases, {})
                                         : run_cases(device, host_vector_cases, {});
}

} // namespace hexloom::npu
