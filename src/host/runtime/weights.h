#pragma once

#include "host/runtime/weight_cache.h"

namespace hexloom {

/// Writes a weight to a buffer. If it comes from a mapped file, the file's pages are released as
/// they are copied, so that the process holds it once; and `cache`, if not null, is used.
/// It cannot fail. Where the buffer expects the weight, only the cache allocates.
void load_weight(Buffer& buffer, uint64_t offset, Weight weight, WeightCache* cache);

} // namespace hexloom
