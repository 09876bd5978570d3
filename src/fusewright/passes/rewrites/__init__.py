"""Graph to graph: inline calls, expand rare ops into core ones, simplify, share and remove.

The result is still HLO, in a normal form. Every layout is row-major, no empty array is computed, and a tuple is only
ever a flat list of operands or results. Effects stay in their order, so tokens mean nothing more.
"""

from fusewright.passes.rewrites.normalize import normalize

__all__ = ["normalize"]
