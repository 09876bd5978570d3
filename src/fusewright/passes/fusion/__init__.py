"""Which instructions share a kernel.

`placement` picks those whose values are stored. Each of them, with all that it computes inline, is lowered to a
*stage*. `ordering` then arranges the stages, and `grouping` joins them into kernels, judging by their real loads and
stores, so that nothing here has to know how an op reads its operands.
"""
