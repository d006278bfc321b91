#pragma once

#include "support/harness.h"

namespace hexloom::test {

/// Only chips whose unit multiplies both halves and bytes have the wide GEMM.
class WithWideGemm : public testing::Test {
protected:
    static Backend wide(Settings settings = {}) {
        settings.emplace("KERNELS", "matmul-hmx-wide");
        return Backend(targets().front(), settings);
    }

    void SetUp() override {
        static const bool is_there = [] {
            const Backend backend = wide();
            run(backend, [](Builder& g) { g.output(ggml_neg(g, g.input({32}))); });
            return backend.plan().machine.hmx_halves && backend.plan().machine.hmx_bytes;
        }();
        if (!is_there) {
            GTEST_SKIP();
        }
    }
};

} // namespace hexloom::test
