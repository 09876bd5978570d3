"""What a process does once, before its first program."""

import os

import pytest
from runtime.programs import in_new_process


def test_importing_leaves_the_collector_as_it_was():
    script = """
        import gc, weakref
        from fusewright.runtime.collector import importing

        class Cycle:
            def __init__(self):
                self.itself = self

        thresholds = gc.get_threshold()
        gc.disable()
        garbage = weakref.ref(Cycle())
        with importing():
            pass
        gc.collect(0)
        print(garbage() is None)
        garbage = weakref.ref(Cycle())
        with importing():
            import wave
        gc.collect()
        print(garbage() is None, gc.get_threshold() == thresholds)
        gc.freeze()
        with importing():
            import colorsys
        print(gc.get_freeze_count() > 1000)
    """
    assert in_new_process(script).split() == ["True"] * 4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_before_the_dispatcher_is_generated_makes_its_own():
    script = """
        import os, threading, warnings
        import numpy as np, fusewright as fw
        from fusewright.backends.cpu import dispatch, extensions

        def late(*job):
            if threading.current_thread() is not threading.main_thread():
                forked.wait()
            return generate(*job)

        forked, generate, extensions.generate = threading.Event(), extensions.generate, late
        dispatch.prepare(None)
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
        forked.set()
        if child:
            os.waitpid(child, 0)
        print(fw.compile("y = f32[] negate(f32[] x)", cache=False)(np.float32(2)), flush=True)
    """
    assert in_new_process(script).split() == ["-2.0"] * 2
