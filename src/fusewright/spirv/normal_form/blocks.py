"""Rules and edits on plain blocks."""

from __future__ import annotations

from collections.abc import Container

from fusewright.spirv.analysis.function import Analysis
from fusewright.spirv.module import Block, Id


def remove_orphans(analysis: Analysis) -> bool:
    """Remove the blocks that no branch leads to and no construct names, as after a `break`."""
    function, flow = analysis.function, analysis.flow
    orphans = {block.id: block for block in function.blocks if block not in flow.position}
    defined = {instruction.id for block in orphans.values() for instruction in block.instructions}
    for block in flow.order if orphans else ():
        for instruction in block.instructions:
            is_phi = instruction.op == "OpPhi"
            used = [v for v, label in instruction.incoming() if label not in orphans] if is_phi else instruction.ids()
            if not defined.isdisjoint(used):  # which a block that never runs may do
                return False
    for block in flow.order if orphans else ():
        block.drop_predecessors(orphans)
    remove_blocks(analysis, set(orphans.values()))
    return bool(orphans)


def join_blocks(analysis: Analysis) -> bool:
    """Append a block to its only predecessor, if that leads nowhere else and no construct needs them apart."""
    flow = analysis.flow
    joined: set[Block] = set()
    for block in flow.order:
        while block not in joined and block.terminator.op == "OpBranch" and not block.merge:
            following = flow.blocks[block.terminator.operands[0]]
            if len(flow.predecessors[following]) > 1 or following in flow.declared or following.phis():
                break
            block.instructions[-1:] = following.instructions
            joined.add(following)
            for successor in flow.successors[following]:
                successor.rename_predecessor(following.id, block.id)
    remove_blocks(analysis, joined)
    return bool(joined)


def remove_blocks(analysis: Analysis, unwanted: Container[Block]) -> None:
    analysis.function.blocks = [block for block in analysis.function.blocks if block not in unwanted]


def split_block(analysis: Analysis, block: Block, position: int) -> Block:
    """Move a block's instructions, from a position on, to a new block. The first is left with no terminator."""
    rest = analysis.declarations.module.new_block(*block.instructions[position:])
    del block.instructions[position:]
    for label in rest.targets():
        analysis.flow.blocks[label].rename_predecessor(block.id, rest.id)
    return rest


def insert_blocks(analysis: Analysis, following: dict[Block, Block]) -> bool:
    """Put each new block after the one that it was split from. Returns whether there was one."""
    function = analysis.function
    function.blocks = [each for block in function.blocks for each in (block, following.get(block)) if each]
    return bool(following)


def other_target(block: Block, target: Block) -> Id:
    return next(label for label in block.targets() if label != target.id)
