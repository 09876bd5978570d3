"""The kernel IR: loops over flat buffers, their tidying, and the math library."""
