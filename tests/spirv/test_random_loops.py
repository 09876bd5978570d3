"""Random neighbouring loops compute the same memory before and after the pass."""

import random
import textwrap

import pytest
from spirv.interpreter import run
from spirv.shaders import STYLES, shader

from fusewright import spirv

RANGES = ("n", "n", "6", "1", "1, n", "0, n, 2", "n - 1, -1, -1", "7, 0, -2", "2, 8", "0, 9, (n & 1) + 1", "a[0] & 7")
RANGES += ("n, 0, -1", "N + 1", "M + 1", "n if n < 4 else 3")
# Other ways to count: what comes before the loop, its condition and its step. `{}` is the counter.
FORMS = (
    ("{} = 0", "{} < n and {} < 4", "{} += 1"),
    ("{} = 0", "{} < n or {} < 2", "{} += 1"),
    ("{} = 0", "{} < 6 and a[{}] < 7", "{} += 1"),
    ("{} = 1", "{} <= n", "{} += 1"),
    ("{} = 1", "{} < n * 3", "{} *= 2"),
    ("{} = 0", "{} < n", "if {} & 1 == 0:\n    {} += 1\nelse:\n    {} += 1"),
    ("{} = 0", "True", "if {} >= n:\n    break\n{} += 1"),
    ("{} = 0", "{} < 5", "if {} >= n:\n    break\n{} += 1"),
)
GUARDS = ("n > 1", "n > 1", "n > 1 and n < 5", "b[0] > 0", "s > 0")


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.may_call = True
        self.stride = self.pick((1, 1, 1, 2, 3, -1, 4, "n"))

    def subscript(self, counters):
        if not counters:
            return self.pick(("0", "3", "n - 2", "n", "n - 1", "40", "s & 3"))
        stride = self.stride if self.random.random() < 0.8 else self.pick((0, 1, 2, -1, 1 << 30))
        inner = "".join(f" + {counter}" for counter in counters[1:] if self.random.random() < 0.8)
        index = f"{counters[0]} * {stride}{inner} + {self.pick((0, 0, 0, 0, 0, 1, -1, 2, -3, 'n', 20))}"
        disguises = ("({}) & 3", "({}) // 2", "({}) % 5", "min({}, 4)", "a[{}] & 7", "({}) + s", "n - ({})")
        return self.pick(disguises).format(index) if self.random.random() < 0.12 else index

    def place(self, counters):
        if self.random.random() < 0.15:
            return f"t[{self.subscript(counters)}][{self.subscript(counters[::-1])}]"
        return f"{self.pick('abbc')}[{self.subscript(counters)}]"

    def statement(self, counters):
        place, value = self.place(counters), f"{self.place(counters)} * 3 + {self.pick([*counters, '1', '2', 'n'])}"
        scalar = self.pick("suv")
        usual = [f"{place} = {value}"] * 10 + [f"{place} += 1", f"{scalar} = {scalar} * 2 + {value}"] * 2
        rare = [
            f"{place} = {scalar}",
            f"{scalar} = 1",
            f"{place} = {'next(1)' if self.may_call else 1}",
            f"atomic_add(b[{self.subscript(counters)}], 1)",
        ]
        if self.random.random() < 0.2:
            jumps = ["continue", "continue", "break"] if counters else []
            then = self.pick([*jumps, *usual[8:], *rare])
            otherwise = self.pick(("", "", f"\nelse:\n    {self.pick(usual)}"))
            return f"if {self.place(counters)} > 2:\n    {then}{otherwise}"
        return self.pick(usual + rare)

    def loop(self, counter, body, limits, form):
        if form == "do":
            last = f"if not {counter} < n:\n    break"
            return f"{counter} = 0\nwhile True:\n    {counter} += 1\n{indent(body)}\n{indent(last)}"
        if form:
            start, test, step = (part.replace("{}", counter) for part in form)
            return f"{start}\nwhile {test}:\n{indent(step)}\n{indent(body)}"
        return f"for {counter} in range({limits}):\n{indent(body)}"

    def wrap(self, loop, guard, counters):
        if guard and self.random.random() < 0.9:
            otherwise = self.pick(("", f"\nelse:\n{indent(self.statement(counters))}"))
            return f"if {guard}:\n{indent(loop)}{otherwise}"
        if self.random.random() < 0.2:
            wrapper, jump = self.pick((("inlined", "leave()"), ("once", "break")))
            early = f"if {self.place(counters)} > 2:\n    {jump}\n{self.statement(())}"
            parts = self.pick(([loop], [loop, early], [early, loop]))
            return f"with {wrapper}:\n" + indent("\n".join(parts))
        return loop

    def loops(self, counters=()):
        counter = self.pick(("i",) * 6 + ("p.x", "state")) if not counters else self.pick(("k", "p.y"))
        limits, form = self.pick(RANGES), self.pick(("do", "do", *FORMS) + (None,) * 14)
        guard = self.pick(GUARDS) if self.random.random() < 0.15 else None
        inner = (*counters, counter)
        nested = not counters and self.random.random() < 0.3
        inner_limits = self.pick(("n", "3", "4", "n + 1", f"{counter} & 3", counter))
        self.may_call = self.may_call and counter != "state"
        parts = []
        for _ in range(self.pick((2, 2, 3, 3, 4))):
            if nested and self.random.random() < 0.2:
                body = self.loops(inner)
            elif nested:
                body = f"for j in range({inner_limits}):\n{indent(self.statement((*inner, 'j')))}"
            else:
                body = "\n".join(self.statement(inner) for _ in range(self.pick((1, 1, 2))))
            own = (limits, form) if self.random.random() < 0.85 else (self.pick(RANGES), None)
            parts.append(self.wrap(self.loop(counter, body, *own), guard, counters))
            parts += [self.statement(counters) for _ in range(self.pick((0, 0, 0, 1, 2)))]
            if self.random.random() < 0.1:
                parts.append(f"u += {counter}")
        return "\n".join(parts)

    def program(self):
        helper = "def next(x):\n    state = state * 5 + x\n    return state"
        start = "s = 0\nu = 1\nv = 2\ni = 0\nk = 0\np.x = 0\np.y = 0"
        return f"{start}\n{self.loops()}\nc[950] = s\nc[951] = u\nc[952] = v\n{helper}"


def indent(text):
    return textwrap.indent(text, "    ")


def fuse_and_compare(seed):
    """Returns the verdicts."""
    source, restrict = Generator(seed).program(), "c" if seed % 5 == 0 else "abc"
    trials = [(n, {}) for n in (0, 1, 2, 5)] + [(5, {"a": ("b", 1)})] * (restrict == "c")
    module = shader(source, restrict=restrict, style=STYLES[seed // 5 % len(STYLES)])
    before = [run(module, *trial) for trial in trials]
    decisions = spirv.fuse_loops(module)
    module = spirv.read(spirv.write(module))
    spirv.validate(module)
    assert [run(module, *trial) for trial in trials] == before, f"seed {seed}:\n{source}"
    return [decision.refusal is None for decision in decisions]


@pytest.mark.parametrize("first_seed", (0, 75))
def test_fusion_keeps_memory(first_seed):
    verdicts = [verdict for seed in range(first_seed, first_seed + 75) for verdict in fuse_and_compare(seed)]
    assert verdicts.count(True) > 20 and verdicts.count(False) > 20
