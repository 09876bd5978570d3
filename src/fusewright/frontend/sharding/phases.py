"""Orders a computation so that the devices meet as seldom as they can, and says what must be stored in between."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from fusewright.frontend.sharding.flat import Flat, Holds, Leaf, Node
from fusewright.ir.graph.ops.traits import ELEMENTWISE, VIEWS

_LARGEST_COPIED_CONSTANT = 1 << 16  # elements


class Phases:
    """Each phase is what the devices do alone, and then the meetings that follow. An op goes in the first it can."""

    def __init__(self, flat: Flat) -> None:
        self._steps: dict[int, list[Node]] = defaultdict(list)  # the odd ones are meetings
        self._wanted = set(flat.results)
        steps: dict[Node | None, int] = {None: 0}
        last_effect = 0
        for node in flat.nodes:
            has_effects = Holds.EFFECTS in node.holds
            step = max([last_effect * has_effects, *(steps[leaf.source] for leaf in node.inputs)])
            is_meeting = Holds.MEETING in node.holds or (has_effects and not node.is_inside)
            steps[node] = step = step + (step % 2 != is_meeting)
            last_effect = step if has_effects else last_effect
            self._steps[step].append(node)
            if is_meeting:
                self._wanted.update(node.inputs)
            else:
                self._wanted.update(leaf for leaf in _stored(node.inputs) if steps[leaf.source] < step)

    def __iter__(self) -> Iterator[tuple[list[Node], list[Node]]]:
        return ((self._steps[n], self._steps[n + 1]) for n in range(0, max(self._steps, default=0) + 1, 2))

    def wanted(self, segments: Iterable[list[Node]]) -> set[Leaf]:
        """What is used outside the segment that makes it, when a phase's work is divided among these."""
        for segment in segments:
            own = set(segment)
            self._wanted.update(x for node in segment for x in _stored(node.inputs) if x.source not in own)
        return self._wanted


def nodes_for(results: list[Leaf], own: Collection[Node]) -> tuple[list[Node], list[Leaf]]:
    """The ops that a segment needs for these results and for its effects, in order, and the values that it takes."""
    members, needed, taken = set(own), set[Node](), dict[Leaf, None]()
    waiting = [*(leaf.source for leaf in results), *(node for node in own if Holds.EFFECTS in node.holds)]
    for node in waiting:
        if node and node not in needed:
            needed.add(node)
            for leaf in node.inputs:
                if leaf.source in members or _is_repeated(leaf.source):
                    waiting.append(leaf.source)
                else:
                    taken[leaf] = None
    return sorted(needed, key=lambda node: node.position), list(taken)


def _is_repeated(node: Node | None) -> bool:
    """Views and constants are written again in each segment that uses them, where they fuse and fold."""
    if node is None or node.mark:
        return False
    if node.op.opcode == "constant":
        return node.op.shape.is_array and node.op.shape.size <= _LARGEST_COPIED_CONSTANT
    return node.op.opcode in VIEWS or (node.is_constant and node.op.opcode in ELEMENTWISE)


def _stored(leaves: list[Leaf]) -> list[Leaf]:
    """What these are made from by ops that are repeated."""
    found = dict.fromkeys(leaves)
    waiting = list(found)
    for leaf in waiting:
        if leaf.source and not leaf.source.is_constant and _is_repeated(leaf.source):
            waiting += [x for x in leaf.source.inputs if x not in found]
            found.update(dict.fromkeys(leaf.source.inputs))
    return [leaf for leaf in waiting if not _is_repeated(leaf.source)]
