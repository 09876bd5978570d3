"""Programs written in Python. `scripts/generate_builder_stub.py` writes this module's stub."""

from fusewright.frontend.builder.core import Core
from fusewright.frontend.builder.methods import add_methods
from fusewright.frontend.builder.values import Value

__all__ = ["Builder", "Value"]


@add_methods
class Builder(Core):
    """Makes a module, with one method for each opcode."""
