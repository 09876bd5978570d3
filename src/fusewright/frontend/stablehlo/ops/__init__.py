"""How each op is written with HLO's."""

from fusewright.frontend.stablehlo.ops import control, custom_calls, devices, elementwise, linear, movement, reductions
from fusewright.frontend.stablehlo.scope import RULES

__all__ = ["RULES", "control", "custom_calls", "devices", "elementwise", "linear", "movement", "reductions"]
