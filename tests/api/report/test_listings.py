"""Which machine code a step is shown with."""

from programs import program

import fusewright as fw


def test_each_kernel_has_its_own_code_whether_or_not_threads_share_it():
    text = program("""
        x = f32[1048576] parameter(0)
        large = f32[1048576] tanh(x)
        picked = f32[8] slice(large), slice={[0:8]}
        small = f32[8] negate(picked)
        ROOT both = (f32[1048576], f32[8]) tuple(large, small)
    """)
    report = fw.compile(text, threads=2).explain()
    assert [kernel.tasks > 1 for kernel in report.kernels] == [True, False]
    assert [listing.code.split(":")[0] for listing in report._listings()] == ["kernel0.large", "kernel1.small"]
