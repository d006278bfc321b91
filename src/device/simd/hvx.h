#pragma once

#include "device/simd/portable.h"

namespace hexloom::HEXLOOM_ISA {

struct Isa : Portable {};

} // namespace hexloom::HEXLOOM_ISA
