// Turns a matmul's tasks into strips, and their sums into results.

#include "device/exec/kernel.h"
#include "device/kernels/matmul/epilogue.h"
#include "device/kernels/matmul/routing.h"
#include "device/kernels/matmul/strip.h"
#include "device/simd/nonfinite.h"
#include "device/simd/subnormals.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

class MatMul final : RowSink {
public:
    MatMul(const Call& call, StripProduct* product) : call_(call), product_(product) {
        if (params_.mixes) {
            slot_shape_[1] = ids_.shape(0);
            slot_shape_[2] = ids_.shape(1);
            shape_ = slot_shape_;
        }
    }

    /// Prepares all activations, while the first weights of a task are on their way.
    void prepare_all(uint32_t task) {
        if (params_.groups == 1 && !ids_) {
            const auto [part, left] = params_.columns_of(task % params_.column_tasks);
            const Tensor weight = call_.tensor(params_.parts[part].weight);
            const uint32_t rows = smaller(params_.task_columns, read_streams(params_) * tile_rows);
            for (uint32_t row = 0; row < rows; row += tile_rows) {
                prefetch(weight.data, (left + row) * weight.stride(1),
                         bytes_in_flight / read_streams(params_));
            }
        }
        run_program(call_, params_.activations, params_.pieces, 0, params_.pieces.count, *this);
        route();
    }

    void prepare(uint32_t task) {
        run_program_task(call_, params_.activations, params_.pieces, task, *this);
        if (task == 0) {
            route();
        }
    }

    void multiply(uint32_t task) {
        if (params_.mixes) {
            mix(task * params_.task_columns);
            return;
        }
        const uint32_t block = task / params_.column_tasks % params_.token_blocks;
        const uint32_t group = task / params_.column_tasks / params_.token_blocks;
        const auto [part, left] = params_.columns_of(task % params_.column_tasks);
        if (!ids_ || group < routing_.experts_in_use()) {
            multiply_group(group, block, params_.token_blocks, params_.parts[part], left);
        }
    }

private:
    void put(uint32_t row, const Position& at, const float* values) override {
        store_activations(params_, values, at.column, at.count,
                          prepared_ + size_t{row} * params_.token_stride);
    }

    /// Takes every `step`-th block of a group's tokens, from `block` on. A plane has one for each
    /// task. An expert's tokens take as many blocks as they need.
    void multiply_group(uint32_t group, uint32_t block, uint32_t step, const MatMulPart& part,
                        uint32_t left) {
        const uint32_t total =
            ids_ ? routing_.pair_count(routing_.expert(group)) : params_.group_tokens;
        for (; block * params_.token_block < total; block += step) {
            list_tokens(group, block_of(block, params_.token_block, total));
            multiply_columns(part, left);
        }
    }

    /// Takes some columns through every expert, and adds up each token's slots.
    void mix(uint32_t left) {
        for (uint32_t group = 0; group < routing_.experts_in_use(); ++group) {
            multiply_group(group, 0, 1, params_.parts[0], left);
        }
        const Tensor output = call_.tensor(params_.parts[0].output);
        const size_t width = params_.task_columns;
        Position at{left, smaller(params_.task_columns, output.shape(0) - left), {}};
        for (float* sum = call_.scratch(params_.slots); at.index[1] < shape_[2];
             ++at.index[1], sum += shape_[1] * width) {
            mix_slots(call_, params_, at, sum, shape_[1]);
        }
    }

    [[nodiscard]] uint8_t* home() const {
        switch (params_.home) {
        case ActivationHome::Scratch: return call_.scratch<uint8_t>(params_.prepared);
        case ActivationHome::Workspace: return call_.workspace();
        default: return call_.tensor(params_.activations.source.tensor).data;
        }
    }

    void route() const {
        if (ids_) {
            routing_.sort(call_, ids_);
        }
    }

    /// Notes each token's output row and activations, and the group's matrix.
    void list_tokens(uint32_t group, Span tokens) {
        const auto [first, count] = tokens;
        if (group == group_ && first == first_) {
            return;
        }
        group_ = group;
        first_ = first;
        tokens_ = count;
        if (ids_) {
            matrix_[0] = routing_.expert(group);
            const uint32_t inputs = params_.activations.shape[1];
            for (uint32_t i = 0; i < count; ++i) {
                const uint32_t pair = routing_.pairs(matrix_[0])[first + i];
                output_rows_[i] = pair;
                token_offsets_[i] = input_of_pair(pair, shape_[1], inputs) * params_.token_stride;
            }
            return;
        }
        matrix_[0] = group % weight_shape_[2];
        matrix_[1] = group / weight_shape_[2];
        const PlaneRows rows(shape_, weight_shape_, group);
        for (uint32_t i = 0; i < count; ++i) {
            output_rows_[i] = rows[first + i];
            token_offsets_[i] = output_rows_[i] * params_.token_stride;
        }
    }

    void sum_columns(const MatMulPart& part, uint32_t left, uint32_t count, float* sums) const {
        const Tensor weight = call_.tensor(part.weight);
        fill(sums, tokens_ * params_.task_columns, 0);
        if (matrix_[0] == weight_shape_[2]) { // skipped slots
            return;
        }
        const SubnormalsAsZero flushed;
        for (uint32_t done = 0, interleaved = 1; done < count; done += tile_rows * interleaved) {
            const uint32_t rows = smaller(tile_rows, count - done);
            const bool tiled = weight.tiled() && rows == tile_rows;
            const bool few = tokens_ == 1 && params_.format != ActivationFormat::Floats &&
                             !is_expanded(weight.type());
            interleaved =
                tiled && few ? smaller(read_streams(params_), (count - done) / tile_rows) : 1;
            const Strip strip{.type = weight.type(),
                              .weights = weight.row(left + done, matrix_[0], matrix_[1]),
                              .row_stride = weight.stride(1),
                              .rows = rows,
                              .tiled = tiled,
                              .columns = weight.shape(0),
                              .activations = prepared_,
                              .token_offsets = token_offsets_,
                              .span_stride = params_.span_stride,
                              .tokens = tokens_,
                              .sums = sums + done,
                              .sums_stride = params_.task_columns,
                              .interleaved = interleaved,
                              .codebook = call_.codebook(weight)};
            product_(call_, params_, strip);
        }
        for (size_t i = 0; Isa::qfloat && i < tokens_; ++i) {
            if (is_nonfinite_token(params_, prepared_ + token_offsets_[i])) {
                fill(sums + i * params_.task_columns, count, not_a_number);
            }
        }
    }

    /// An epilogue touches a short run of each row, which no hardware prefetcher follows.
    void prefetch_operands(const MatMulPart& part, const Tensor& output, const Position& at) const {
        prefetch(address_of(output, at), 0, at.count * output.stride(0));
        for (const Step& step : part.epilogue) {
            const Tensor operand =
                step.operand < partner_operand ? call_.tensor(step.operand) : Tensor{};
            if (operand && operand.shape(0) == output.shape(0) && operand.dense_rows()) {
                prefetch(address_of(operand, at), 0, at.count * operand.stride(0));
            }
        }
    }

    void multiply_columns(const MatMulPart& part, uint32_t left) const {
        const Tensor output = call_.tensor(part.output);
        const uint32_t count = smaller(params_.task_columns, output.shape(0) - left);
        const size_t width = params_.task_columns;
        // The region holds a row for operands, then the sums, then the partner's.
        float* sums = call_.scratch(params_.sums) + width;
        float* partner = sums + width * params_.token_block;
        sum_columns(part, left, count, sums);
        if (params_.paired) {
            sum_columns(params_.parts[1], left, count, partner);
        }
        const Type type = params_.mixes ? Type::F32 : output.type();
        const size_t stride = params_.mixes ? sizeof(float) : output.stride(0);
        const bool direct = type == Type::F32 && stride == sizeof(float);
        for (uint32_t i = 0; i < tokens_; ++i, sums += width) {
            const Position at = position_of(output_rows_[i], shape_, left, count);
            if (has_line_prefetch && direct && i + 3 < tokens_) {
                prefetch_operands(part, output,
                                  position_of(output_rows_[i + 3], shape_, left, count));
            }
            uint8_t* result = params_.mixes ? call_.scratch<uint8_t>(params_.slots) +
                                                  output_rows_[i] * width * sizeof(float)
                                            : address_of(output, at);
            run_epilogue(call_, params_, part, at, sums,
                         params_.paired ? partner + i * width : nullptr, {type, result, stride});
        }
    }

    const Call& call_;
    StripProduct* product_;
    const MatMulParams& params_ = call_.params<MatMulParams>();
    Tensor ids_ = call_.tensor(params_.experts);
    /// Of the outputs, but for their width.
    const uint32_t* shape_ = call_.tensor(params_.parts[0].output).desc->shape;
    uint32_t slot_shape_[4] = {1, 1, 1, 1}; ///< stands in for that, before mixing
    const uint32_t* weight_shape_ = call_.tensor(params_.parts[0].weight).desc->shape;
    uint8_t* prepared_ = home();
    Routing routing_{prepared_ + (ids_ ? params_.routing_at : 0), weight_shape_[2]};

    // The tokens at hand.
    uint32_t cached_lists_[has_dma ? 64 : 1]; ///< a scalar load from the scratchpad stalls
    uint32_t* output_rows_ = params_.tokens.bytes <= sizeof cached_lists_
                                 ? cached_lists_
                                 : call_.scratch<uint32_t>(params_.tokens);
    uint32_t* token_offsets_ = output_rows_ + params_.token_block;
    uint32_t group_ = UINT32_MAX;
    uint32_t first_ = 0;
    uint32_t tokens_ = 0;
    uint32_t matrix_[2] = {};
};

} // namespace

void multiply_blocks(const Call& call, const MatMulParams& params, const Strip& strip) {
    (is_expanded(strip.type) ? multiply_expanded : multiply_quantised)(call, params, strip);
}

void run_strips(Call& call, StripProduct* product) {
    const ActivationHome home = call.params<MatMulParams>().home;
    MatMul matmul(call, product);
    for (uint32_t task = 0; call.next(task);) {
        if (home == ActivationHome::Workspace && call.phase() == 0) {
            matmul.prepare(task);
            continue;
        }
        if (home == ActivationHome::Scratch && call.claimed() == 1) {
            matmul.prepare_all(task);
        }
        matmul.multiply(task);
    }
}

template <> void kernel<MatmulKernel>(Call& call) { run_strips(call, multiply_blocks); }

} // namespace hexloom::HEXLOOM_ISA
