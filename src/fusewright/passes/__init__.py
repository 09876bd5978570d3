"""From a graph to scheduled kernels and steps."""
