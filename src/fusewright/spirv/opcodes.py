"""Groups of opcodes that Khronos's grammar does not name."""

from __future__ import annotations

BRANCHES = frozenset(("OpBranch", "OpBranchConditional", "OpSwitch"))
TERMINATORS = BRANCHES | {
    *("OpReturn", "OpReturnValue", "OpKill", "OpUnreachable", "OpTerminateInvocation", "OpAbortKHR"),
    *("OpIgnoreIntersectionKHR", "OpTerminateRayKHR", "OpEmitMeshTasksEXT"),
}
MERGES = frozenset(("OpLoopMerge", "OpSelectionMerge"))
LABELLING = frozenset(("OpName", "OpDecorate", "OpDecorateId", "OpDecorateString"))  # of their first operand
LINES = frozenset(("OpLine", "OpNoLine"))
DEBUG_MARKERS = frozenset(("DebugScope", "DebugNoScope", "DebugLine", "DebugNoLine"))  # which act as OpLine does
EXTENDED = frozenset(("OpExtInst", "OpExtInstWithForwardRefsKHR"))
VARIABLES = frozenset(("OpVariable", "OpUntypedVariableKHR"))
ACCESS_CHAINS = frozenset(("OpAccessChain", "OpInBoundsAccessChain"))

# Each opcode's relation, and whether it reads its operands as signed.
INTEGER_COMPARISONS = {
    "OpIEqual": ("==", True),
    "OpINotEqual": ("!=", True),
    **{
        f"Op{sign}{name}Than{'Equal' * or_equal}": (relation + "=" * or_equal, sign == "S")
        for sign in "SU"
        for name, relation in (("Less", "<"), ("Greater", ">"))
        for or_equal in (False, True)
    },
}
