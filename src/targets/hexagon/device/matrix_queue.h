#pragma once

// Only the thread that holds the matrix unit's lock may use it, and taking the lock is a call of
// the system. So the thread of the FastRPC call, which has nothing else to do, takes it once for a
// batch, and runs the products that workers post. It sleeps until the first of them.

#include "device/exec/run.h"
#include "targets/hexagon/device/resources.h"

namespace hexloom::npu {

// For a worker, in this order.
void post_product(const Worker& worker, const TileProduct& product);
void await_product_start(const Worker& worker);
void await_product(const Worker& worker);

/// For the last worker to finish.
void close_matrix_queue();

/// Returns when the queue has been closed. False if a product was dropped for want of the unit.
bool serve_matrix_queue(const Resources& resources);

} // namespace hexloom::npu
