"""Check that ten times the input takes at most fifteen times as long.

Run it as `PYTHONPATH=tests python -m spirv.check_growth`.
"""

import gc
import itertools
import sys
import time

from spirv.shaders import STYLES, assembly

from fusewright import spirv

SMALL, FACTOR, LIMIT, ATTEMPTS = 25, 10, 15, 3


def repeated(template):
    return lambda size: "\n".join(template.format(k=k) for k in range(size))


def two_long_loops(size):
    first = "".join(f"\n    b[i * 4096 + {2 * k}] = a[i] + {k}" for k in range(size))
    second = "".join(f"\n    c[i] += b[i * 4096 + {2 * k + 4097}]" for k in range(size))
    return f"for i in range(n):{first}\nfor i in range(n):{second}"


def many_functions(size):
    body = "\n    for i in range(x):\n        b[i] = {k}\n    for i in range(x):\n        c[i] = b[i]\n    return 0"
    return repeated("f{k}(n)\ndef f{k}(x):" + body)(size)


# Each family's source, and the share of neighbouring pairs that must fuse.
FAMILIES = {
    "one chain": (repeated("for i in range(n):\n    b[i] += {k}"), 1),
    "a chain with distinct rows": (repeated("for i in range(8):\n    b[i + 8 * {k}] = a[i]"), 1),
    "a chain of reductions": (repeated("s{k} = 0\nfor i in range(n):\n    s{k} += a[i]\nc[{k}] = s{k}"), 1),
    "a chain of nests": (repeated("for i in range(n):\n  for j in range(8):\n    b[8 * i + j] += {k}"), 1),
    "a chain with branches": (repeated("if a[{k}] > 0:\n  c[{k}] = 1\nfor i in range(n):\n  b[i] += 1"), 1),
    "two kinds in turn": (repeated("for i in range(n):\n  b[i] += 1\nfor i in range(3):\n  c[i] += {k}"), 0.4),
    "separate pairs": (repeated("for i in range({k}):\n    b[i] = 1\nfor i in range({k}):\n    c[i] = b[i]"), 0.5),
    "loops that never fuse": (repeated("for i in range(n):\n    b[i] = b[i + 1]"), 0),
    "two long loops": (two_long_loops, 1),
    "many functions": (many_functions, 1),
}


def seconds(text, share):
    """The processor time of every command's work on one module."""
    gc.collect()
    start = time.process_time()
    module = spirv.read(spirv.write(spirv.assemble(text)))
    spirv.validate(module)
    decisions = spirv.fuse_loops(module, max_registers=10**6)
    spirv.validate(spirv.read(spirv.write(module)))
    spirv.disassemble(module)
    elapsed = time.process_time() - start
    assert sum(decision.refusal is None for decision in decisions) >= share * len(decisions) and decisions
    return elapsed


def main():
    failed = False
    for (name, (source, share)), style in zip(FAMILIES.items(), itertools.cycle(STYLES)):
        texts = [assembly(source(size), style=style) for size in (SMALL, SMALL * FACTOR)]
        for _ in range(ATTEMPTS):  # both sizes run equally long, so that a busy machine slows them alike
            small = sum(seconds(texts[0], share) for _ in range(FACTOR)) / FACTOR
            large = seconds(texts[1], share)
            if large <= LIMIT * small:
                break
        failed |= large > LIMIT * small
        print(f"{name:<28} {small:6.3f} s {large:6.3f} s  x{large / small:.1f}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
