#include "device/kernels/matmul/hmx_gemm/unpack.h"

namespace hexloom::HEXLOOM_ISA {

template U32 unpack_quantised<true>(const WeightChunk&, const uint8_t*, TileFormat, F32*, U32*,
                                    Conversion*);

} // namespace hexloom::HEXLOOM_ISA
