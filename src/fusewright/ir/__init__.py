"""The levels of a program, as plain data: a graph, kernels, and the steps that launch them."""
