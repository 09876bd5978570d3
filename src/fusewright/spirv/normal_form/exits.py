"""Rules that leave a loop with one plain test, at its start or at its end."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from fusewright.spirv.analysis.function import Analysis
from fusewright.spirv.analysis.loops import Loop
from fusewright.spirv.module import Block, Id, Instruction
from fusewright.spirv.normal_form.blocks import insert_blocks, other_target, remove_blocks, split_block
from fusewright.spirv.transforms.loop_forms import pass_through_merge


def tests_of(analysis: Analysis, loop: Loop) -> Iterator[Block]:
    """The blocks that choose between leaving a loop and going on, with no selection of their own."""
    for block in analysis.flow.predecessors[loop.merge]:
        is_plain = block is loop.header or not block.merge
        if block in loop and is_plain and block.terminator.op == "OpBranchConditional" and len(block.targets()) == 2:
            yield block


def taken_target(analysis: Analysis, block: Block, given: Mapping[Id, Id] = {}) -> Id | None:
    """Where a conditional branch goes, if it only tests a flag that is a constant, or that is `given` one."""
    if block.terminator.op != "OpBranchConditional":
        return None
    declarations, definitions = analysis.declarations, analysis.values.definitions
    condition, if_true, if_false, *_ = block.terminator.operands
    holds = {"OpConstantTrue": True, "OpConstantFalse": False}.get(declarations.op(given.get(condition, condition)))
    test = definitions.get(condition)
    if test and test.op in ("OpIEqual", "OpINotEqual"):
        left, right = (declarations.integer(given.get(operand, operand)) for operand in test.operands)
        holds = None if left is None or right is None else (left == right) == (test.op == "OpIEqual")
    return None if holds is None else Id(if_true if holds else if_false)


def drop_untaken_exits(analysis: Analysis) -> bool:
    """`while (true)` has no test, which makes its first `break` the test."""
    changed = False
    for loop in analysis.loops:
        for test in tests_of(analysis, loop):
            taken = taken_target(analysis, test)
            if taken and taken != loop.merge.id and len(analysis.flow.predecessors[loop.merge]) > 1:
                test.terminator.branch_to(taken)
                loop.merge.drop_predecessors({test.id})
                changed = True
                break
    return changed


def bypass_exit_blocks(analysis: Analysis) -> bool:
    """Leave a loop straight from the condition, and not through the block of an `if (...) break`."""
    flow = analysis.flow
    bypassed = set()
    for loop in analysis.loops:
        exits = flow.predecessors[loop.merge]
        for block in exits:
            sources = flow.predecessors[block]
            if block not in loop or block.terminator.op != "OpBranch" or block.merge or len(sources) != 1:
                continue
            (source,) = sources
            targets = source.targets()
            if source.terminator.op != "OpBranchConditional" or len(targets) != 2 or loop.merge.id in targets:
                continue
            owners = flow.declared.get(block, [])
            if owners and (owners != [source] or source.heads_loop):
                continue
            work = analysis.work(block)
            # Invocations wait for each other at the merge block, so a lock must be released before it.
            is_movable = len(exits) == 1 and not loop.merge.phis() and not any(map(analysis.involves_others, work))
            if block.phis() or (work and not is_movable):
                continue
            if is_movable:
                loop.merge.prepend(block.statements())
            if owners:
                del source.instructions[-2]
            source.terminator.replace_ids({block.id: loop.merge.id})
            loop.merge.rename_predecessor(block.id, source.id)
            bypassed.add(block)
    remove_blocks(analysis, bypassed)
    return bool(bypassed)


def break_without_flags(analysis: Analysis) -> bool:
    """Leave a loop at once, and not by setting a flag, leaving an inner construct, and then testing the flag."""
    flow = analysis.flow
    found = {}
    for loop in analysis.loops:
        for test in tests_of(analysis, loop):
            sources = [source for source in flow.predecessors[test] if _sets_flag(analysis, loop, source, test)]
            is_free = loop.parent not in found  # the outer loop's test may be this loop's merge block
            if is_free and 0 < len(sources) < len(flow.predecessors[test]) and _can_skip(analysis, loop, test):
                found[loop] = test, sources
    # Every use gets its phi first, since a value that leaves one loop may be what leaves the next.
    for loop, (test, _) in found.items():
        pass_through_merge(analysis, loop, test.phis())
    for loop, (test, sources) in found.items():
        _skip(loop.merge, test, sources)
    return bool(found)


def _phi_values(block: Block, source: Block) -> dict[Id, Id]:
    return {phi.id: value for phi in block.phis() for value, label in phi.incoming() if label == source.id}


def _sets_flag(analysis: Analysis, loop: Loop, source: Block, test: Block) -> bool:
    position = analysis.flow.position
    is_in_body = analysis.nest.innermost.get(source) is loop and position[source] < position[loop.continue_target]
    if not is_in_body or source.terminator.op == "OpSwitch" or loop.merge.id in source.targets():
        return False
    return taken_target(analysis, test, _phi_values(test, source)) == loop.merge.id


def _can_skip(analysis: Analysis, loop: Loop, test: Block) -> bool:
    """Whether only the block's phis matter once the loop has ended."""
    values, work = analysis.values, analysis.work(test)
    return (
        all(map(analysis.memory.is_pure, work))
        and all(values.block[user] in loop for instruction in work for user in values.users(instruction.id))
        and all(phi.type in analysis.declarations.register_types for phi in test.phis())
        and not loop.merge.heads_loop
    )


def _skip(merge: Block, test: Block, sources: list[Block]) -> None:
    leaving = _phi_values(merge, test)
    for source in sources:
        arriving = _phi_values(test, source)
        for phi in merge.phis():
            phi.operands += (arriving.get(leaving[phi.id], leaving[phi.id]), source.id)
        source.terminator.replace_ids({test.id: merge.id})
    test.drop_predecessors({source.id for source in sources})


def combine_tests(analysis: Analysis) -> bool:
    """Make one test of two in a row, as in `for (...; i < LIMIT; ...) { if (i >= count) break; ...`."""
    changed = False
    for loop in analysis.loops:
        first, merge = loop.test, loop.merge
        tests = list(tests_of(analysis, loop))
        if first is None or not loop.head or first not in tests:
            continue
        second = analysis.flow.blocks[other_target(first, merge)]
        if second not in tests or second in analysis.flow.declared or len(analysis.flow.predecessors[second]) > 1:
            continue
        leaving = [{value for value, label in phi.incoming() if label in (first.id, second.id)} for phi in merge.phis()]
        if any(len(values) > 1 for values in leaving) or not analysis.can_speculate(second):
            continue
        clauses = [_goes_on(analysis, test, second, merge) for test in (first, second)]
        both = _compute(analysis, second, "OpLogicalAnd", *clauses)
        second.terminator.operands = [both, other_target(second, merge), merge.id]
        first.terminator.branch_to(second.id)
        merge.drop_predecessors({first.id})
        changed = True
    return changed


def _goes_on(analysis: Analysis, test: Block, where: Block, merge: Block) -> Id:
    condition, if_true, *_ = test.terminator.operands
    return _compute(analysis, where, "OpLogicalNot", condition) if if_true == merge.id else Id(condition)


def _compute(analysis: Analysis, block: Block, op: str, *operands: Id) -> Id:
    declarations = analysis.declarations
    result = Instruction(op, [*operands], declarations.declare("OpTypeBool"), declarations.module.new_id())
    result.lines = block.terminator.lines
    block.append([result])
    return result.id


def move_last_tests_to_latches(analysis: Analysis) -> bool:
    """A `do` loop that tests at the end of its body, and has next to nothing after that, tests in its latch."""
    flow, changed = analysis.flow, False
    for loop in analysis.loops:
        exits = flow.predecessors[loop.merge]
        if len(exits) != 1 or exits != list(tests_of(analysis, loop)) or exits[0] is loop.latch:
            continue
        (test,) = exits
        tail = _straight_to_latch(analysis, loop, flow.blocks[other_target(test, loop.merge)])
        is_on_every_path = test is loop.header or flow.enclosing[test] is loop.header
        if not tail or not is_on_every_path or not all(map(analysis.can_speculate, tail)):
            continue
        head = (access for block in loop.head for each in block.instructions for access in analysis.accesses[each])
        if loop.head and not any(access.writes for access in head) and any(map(analysis.work, tail)):
            continue  # it tests first
        loop.latch.terminator.op, loop.latch.terminator.operands = test.terminator.op, test.terminator.operands
        loop.latch.terminator.replace_ids({tail[0].id: loop.header.id})
        test.terminator.branch_to(tail[0].id)
        loop.merge.rename_predecessor(test.id, loop.latch.id)
        changed = True
    return changed


def _straight_to_latch(analysis: Analysis, loop: Loop, block: Block) -> list[Block]:
    """The blocks from this one to the latch, if nothing joins or leaves them on the way."""
    path = []
    while len(analysis.flow.predecessors[block]) == 1 and block.terminator.op == "OpBranch" and not block.merge:
        path.append(block)
        if block is loop.latch:
            return path
        (block,) = analysis.flow.successors[block]
    return []


def clear_headers(analysis: Analysis) -> bool:
    """Move a branch that is not a loop's test, such as that of a `continue`, out of the header."""
    following = {}
    for loop in analysis.loops:
        targets = loop.header.targets()
        if len(targets) == 2 and loop.merge.id not in targets and loop.continue_target is not loop.header:
            following[loop.header] = rest = split_block(analysis, loop.header, -1)
            loop.header.instructions.append(Instruction("OpBranch", [rest.id]))
    return insert_blocks(analysis, following)
