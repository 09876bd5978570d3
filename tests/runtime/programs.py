"""Small programs, and ways to run things aside, for the runtime's tests."""

import subprocess
import sys
import textwrap
import threading
from concurrent.futures import Future

SCALE = "x = f32[4] parameter(0)\nROOT y = f32[4] multiply(x, x)"


def infeed(shape):
    return f"""
    t = token[] after-all()
    received = ({shape}, token[]) infeed(t)
    ROOT data = {shape} get-tuple-element(received), index=0"""


def echo(shape):
    """Sends back each value that it gets, until it has done so as many times as its argument says."""
    return f"""
    more {{
      s = (s32[], token[]) parameter(0)
      left = s32[] get-tuple-element(s), index=0
      ROOT more = pred[] compare(left, s32[] constant(0)), direction=NE
    }}
    body {{
      s = (s32[], token[]) parameter(0)
      left = s32[] get-tuple-element(s), index=0
      t0 = token[] get-tuple-element(s), index=1
      received = ({shape}, token[]) infeed(t0)
      data = {shape} get-tuple-element(received), index=0
      t1 = token[] get-tuple-element(received), index=1
      t2 = token[] outfeed(data, t1), outfeed_shape={shape}
      ROOT next = (s32[], token[]) tuple(subtract(left, s32[] constant(1)), t2)
    }}
    ENTRY main {{
      count = s32[] parameter(0)
      ROOT loop = (s32[], token[]) while(tuple(count, after-all())), condition=more, body=body
    }}"""


def in_background(function, *args, **options):
    """A daemon thread, so that a failing test cannot hang the run."""
    future = Future()

    def run():
        try:
            future.set_result(function(*args, **options))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def in_new_process(script, *args, **options):
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0 and not done.stderr, done.stderr
    return done.stdout


def through_a_temporary(size):
    """The sum is stored, since each element of the result needs two of its elements."""
    return f"""
        add {{ a = s32[] parameter(0) b = s32[] parameter(1) r = add(a, b) }}
        ENTRY main {{
          x = s32[{size}] parameter(0)
          sums = reduce-window(x, s32[] constant(0)), window={{size=9 pad=4_4}}, to_apply=add
          flipped = reverse(sums), dimensions={{0}}
          r = multiply(sums, flipped)
        }}"""
