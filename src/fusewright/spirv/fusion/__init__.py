"""Loop fusion: whether loops are compatible, whether fusing them is legal, the rewrite, and the pass."""
