"""What every layer shares: kernels, the neighbour test, record batches and the ring."""
