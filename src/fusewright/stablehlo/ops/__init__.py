"""How each op is written with HLO's."""

from fusewright.stablehlo.ops import control, custom_calls, devices, elementwise, linear, movement, reductions, special
from fusewright.stablehlo.scope import RULES

__all__ = ["RULES", "control", "custom_calls", "devices", "elementwise", "linear", "movement", "reductions", "special"]
