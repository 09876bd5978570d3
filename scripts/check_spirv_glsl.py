"""Compile pairs of loops with glslang, plainly, with debug information and optimised, and see that the right ones fuse.

These are the forms that the tests' own shader language cannot spell. Needs glslang, spirv-opt and spirv-val.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fusewright import spirv

SHADER = """#version 460
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_samplerless_texture_functions : require
#extension GL_EXT_buffer_reference : require
#extension GL_KHR_shader_subgroup_vote : require
layout(local_size_x_id = 2) in;
layout(binding = 0) restrict buffer B { int b[]; };
layout(binding = 1) restrict buffer C { int c[]; };
layout(buffer_reference) buffer Counts { int n; };
layout(binding = 2) uniform U { ivec2 size; int n; Counts counts; } u;
layout(binding = 3) uniform texture2D picture;
layout(binding = 4) uniform sampler filtering;
layout(constant_id = 0) const int N = 8;
layout(constant_id = 1) const int MANY = 5000000;
int count() { return u.n + 1; }
int state;
int draw() { return state++; }
void main() {
    ivec2 size = u.size;
    float x = 0.0, y = 0.0;
    LOOPS
    c[0] = int(x + y);
}
"""


def pair(first: str, second: str = "", index: str = "i", between: str = "") -> str:
    return f"for ({first}) b[{index}] = 1; {between} for ({second or first}) c[i] = b[{index}];"


def up_to(bound: str, kind: str = "int") -> str:
    return f"{kind} i = {kind}(0); i < {bound}; i++"


def floats(first: str, second: str) -> str:
    loop = "for (float t = -1.0; t <= float(u.n); t += {}) {} += t * t;"
    return loop.format(first, "x") + loop.format(second, "y")


def sampling(place: str) -> str:
    return f"x = textureLod(sampler2D(picture, filtering), vec2({place}), 0.0).x; y = x;"


# Loops that fuse, and the nearest ones that must not.
CASES = {
    "a uniform, whole and by part": (
        pair(up_to("size.x"), up_to("u.size.x")),
        pair(up_to("size.x"), up_to("u.size.y")),
    ),
    "specialization constants": (pair(up_to("(N + 1) * 2")), pair(up_to("(N + 1) * 2"), up_to("(N + 2) * 2"))),
    "the workgroup's size": (
        pair(up_to("gl_WorkGroupSize.x * 2u", "uint")),
        pair(up_to("gl_WorkGroupSize.x", "uint"), up_to("gl_WorkGroupSize.y", "uint")),
    ),
    "signedness": (
        pair(up_to("(u.n & 63)"), up_to("uint(u.n & 63)", "uint")),
        pair(up_to("u.n"), up_to("uint(u.n)", "uint")),
    ),
    "an image's size": (
        pair(up_to("textureSize(picture, 0).x")),
        pair(up_to("textureSize(picture, 0).x"), up_to("textureSize(picture, 1).x")),
    ),
    "a buffer reference": (pair(up_to("u.counts.n")), pair(up_to("u.counts.n"), between="u.counts.n = 3;")),
    "a call": (pair(up_to("count()")), pair(up_to("9 - draw()"))),
    "a vote": (pair(up_to("u.n && i < N")), pair(up_to("u.n && subgroupAny(i < N)"))),
    "float counters": (floats("0.25", "0.25"), floats("0.25", "0.5")),
    "sampling between": (
        pair(up_to("N"), between=sampling("b[3]")),
        pair(up_to("N"), between=sampling("b[3]") + "c[1] = int(y);"),
    ),
    "a 32-bit subscript": (pair(up_to("4096"), index="i << 20"), pair(up_to("4097"), index="i << 20")),
    "a 16-bit subscript": (pair(up_to("256"), index="int16_t(i * 64)"), pair(up_to("1025"), index="int16_t(i * 64)")),
    "a constant's default": (pair(up_to("N"), index="i * 1024"), pair(up_to("MANY"), index="i * 1024")),
}


def compiled(loops: str, folder: Path) -> Iterator[tuple[str, bytes]]:
    source, binary = folder / "loops.comp", folder / "loops.spv"
    source.write_text(SHADER.replace("LOOPS", loops), encoding="utf-8")
    for flags in (["-gVS"], []):
        command = ["glslang", "-V", "--quiet", "--target-env", "vulkan1.2", *flags, str(source), "-o", str(binary)]
        subprocess.run(command, check=True)
        yield " ".join(["glslang", *flags]), binary.read_bytes()
    yield "spirv-opt -O", subprocess.check_output(["spirv-opt", "-O", str(binary), "-o", "-"])


def main() -> int:
    faults = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, sources in CASES.items():
            for loops, should_fuse in zip(sources, (True, False)):
                for producer, data in compiled(loops, Path(scratch)):
                    module = spirv.read(data)
                    (decision,) = spirv.fuse_loops(module)
                    subprocess.run(["spirv-val", "-"], input=spirv.write(module), check=True)
                    if (decision.refusal is None) != should_fuse:
                        faults.append(f"FAILED {name}, from {producer}: {decision}")
    print(*faults, f"{len(CASES)} kinds of loops from glslang, {len(faults)} wrong decisions", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
