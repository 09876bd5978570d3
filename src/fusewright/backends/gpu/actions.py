"""A script's steps as functions. The host takes each branch, so Ctrl-C is seen between batches."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fusewright.backends.gpu.batches import Batch, Decision, Extent, Work
from fusewright.backends.gpu.interface import Addresses, Prepared

Steps = list[list[Any]]
Action = Callable[[list[int]], int]  # takes the address of every buffer, and gives the decision that it ends in, if any
HostStep = Callable[[list[int], list[int]], None]  # takes the addresses of its inputs and of its outputs


_STRAIGHT = ("launch", "copy", "library", "swap")
_STEPS_IN_A_BATCH = 32  # of a counted loop, whose trips are started several at a time


class Actions:
    """`extents` is from `possible_extents`, and `host` takes a host call's number and its place among the steps."""

    def __init__(
        self,
        extents: Sequence[Sequence[Extent]],
        prepare: Callable[[Batch], Prepared],
        host: Callable[[int, int], HostStep],
    ) -> None:
        self._extents, self._prepare, self._host = extents, prepare, host

    def sequence(self, steps: Steps, decision: Decision | None = None) -> Action:
        actions: list[Action] = []
        straight: Steps = []
        for step in steps:
            if step[0] in _STRAIGHT:
                straight.append(step)
            else:
                actions.append(getattr(self, f"_{step[0]}_after")(straight, *step[1:]))
                straight = []
        if straight or decision or not actions:
            actions.append(self._batch(straight, decision))
        *leading, last = actions

        def run(at: list[int]) -> int:
            for action in leading:
                action(at)
            return last(at)

        return run if leading else last

    def _batch(self, steps: Steps, decision: Decision | None) -> Action:
        """The works are told which buffers had their memory at the start, and the swaps are all made afterwards."""
        swapped: dict[int, int] = {}
        positions: dict[int, int] = {}

        def each(*buffers: int) -> tuple[int, ...]:
            return tuple(positions.setdefault(swapped.get(n, n), len(positions)) for n in buffers)

        works = []
        for kind, *details in steps:
            if kind == "swap":
                pair: list[int] = details
                swapped.update(zip(pair, [swapped.get(n, n) for n in reversed(pair)]))
            elif kind != "copy" or details[0]:
                what, args, writes, place = details
                works.append(Work(kind, what, each(*args), each(*writes), place))
        decision = decision and Decision(each(decision.buffer)[0], decision.size)
        batch = Batch(works, decision, [self._extents[n] for n in positions])
        start: Prepared = self._prepare(batch) if positions else lambda _: 0
        addresses, exchanged = _picker(list(positions)), _picker(list(swapped.values()))

        def run_and_swap(at: list[int]) -> int:
            decided = start(addresses(at))
            for n, address in zip(swapped, exchanged(at)):
                at[n] = address
            return decided

        return run_and_swap if swapped else lambda at: start(addresses(at))

    def _host_after(self, before: Steps, number: int, inputs: list[int], outputs: list[int], place: int) -> Action:
        lead_up, call = self._batch(before, None), self._host(number, place)

        def run(at: list[int]) -> int:
            lead_up(at)
            call([at[n] for n in inputs], [at[n] for n in outputs])
            return 0

        return run

    def _loop_after(self, before: Steps, test: Steps, condition: int, body: Steps) -> Action:
        decision = Decision(condition, 1)
        if all(step[0] in _STRAIGHT for step in test):  # then it joins what comes before it, and a trip is one batch
            enter, repeat = self._batch(before + test, decision), self.sequence(body + test, decision)
        else:
            decide = self.sequence(test, decision)
            enter, repeat = _then(self._batch(before, None), decide), _then(self.sequence(body), decide)

        def run(at: list[int]) -> int:
            goes_on = enter(at)
            while goes_on:
                goes_on = repeat(at)
            return 0

        return run

    def _repeat_after(self, before: Steps, trips: int, body: Steps) -> Action:
        is_straight = all(step[0] in _STRAIGHT for step in body)
        together = max(1, min(trips, _STEPS_IN_A_BATCH // max(len(body), 1))) if is_straight else 1
        rounds, rest = divmod(trips, together)
        lead_up, one_round = self._batch(before + body * rest, None), self.sequence(body * together)

        def run(at: list[int]) -> int:
            lead_up(at)
            for _ in range(rounds):
                one_round(at)
            return 0

        return run

    def _branch_after(self, before: Steps, selector: int, size: int, cases: list[Steps]) -> Action:
        decide, actions = self._batch(before, Decision(selector, size)), [self.sequence(case) for case in cases]
        is_pred = size == 1

        def run(at: list[int]) -> int:
            number = int(not decide(at)) if is_pred else decide(at)
            return actions[number if 0 <= number < len(actions) else -1](at)

        return run


def possible_extents(steps: Steps, others: int, temporaries: Sequence[Sequence[int]]) -> list[list[Extent]]:
    """Where each buffer may lie. Those before the temporaries overlap nothing that is written, and lie below 0."""
    extents = [[(-n - 1, -n)] for n in range(others)] + [[(start, start + size)] for start, size in temporaries]
    families = {n: [n] for swap in _swaps(steps) for n in swap}
    for first, second in _swaps(steps):
        if families[first] is not families[second]:
            family = families[first] + families[second]
            families.update(dict.fromkeys(family, family))
    return [[extents[member][0] for member in families[n]] if n in families else own for n, own in enumerate(extents)]


def _swaps(steps: Steps) -> Iterator[list[int]]:
    for kind, *details in steps:
        if kind == "swap":
            yield details
        elif kind == "loop":
            yield from _swaps(details[0] + details[2])
        elif kind == "repeat":
            yield from _swaps(details[1])
        elif kind == "branch":
            for case in details[2]:
                yield from _swaps(case)


def _then(first: Action, second: Action) -> Action:
    def run(at: list[int]) -> int:
        first(at)
        return second(at)

    return run


def _picker(numbers: list[int]) -> Callable[[list[int]], Addresses]:
    return operator.itemgetter(*numbers) if len(numbers) > 1 else lambda at: tuple([at[n] for n in numbers])
