"""Bringing loops to the one form that the analyses know, whichever compiler made them.

In that form a loop has a preheader, and its counters are scalar phis. It leaves by one conditional branch, straight to
its merge block, which is either the first thing that an iteration does or the last. Nothing is wrapped in a construct
that makes no choice, and loops under equal conditions share one `if`.

A rule changes every place that it can without looking again, and says whether there was one.
"""

from __future__ import annotations

from fusewright.spirv.analysis.function import Analysis
from fusewright.spirv.normal_form import blocks, conditions, constructs, exits, scalars
from fusewright.spirv.transforms.loop_forms import add_preheaders

# A rule may rely on those before it having nothing left to do.
RULES = (
    scalars.localise_globals,
    blocks.remove_orphans,
    scalars.forward_copies,
    scalars.remove_unused,
    blocks.join_blocks,
    exits.drop_untaken_exits,
    exits.bypass_exit_blocks,
    constructs.demote_single_trips,
    constructs.unwrap_one_way_constructs,
    constructs.narrow_switches,
    exits.break_without_flags,
    scalars.split_composite_phis,
    conditions.flatten_conditions,
    exits.combine_tests,
    exits.move_last_tests_to_latches,
    exits.clear_headers,
    add_preheaders,
    conditions.merge_equal_guards,
)


def normalise(analysis: Analysis) -> Analysis:
    """Change a function, whose locations are pinned, until no rule applies. Returns an analysis of the result."""
    while any(rule(analysis) for rule in RULES):
        analysis = Analysis(analysis.memory, analysis.function)
        analysis.function.blocks = analysis.flow.layout()  # fewer edges may give a block a later dominator
    return analysis
