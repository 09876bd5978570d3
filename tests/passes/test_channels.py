"""Loops whose last axes are too short to fill a vector."""

import re

import numpy as np
import pytest
from programs import arguments, checked, counted_loop, program

import fusewright as fw

PIXELS = 20_011


def lane_counts(text):
    loops = fw.compile(text, arch="haswell", threads=1).emit("loops")
    return {int(count) for count in re.findall(r"lanes \w+ < (\d+)", loops)}


def scaled(t, pixels, channels):
    shape = f"{t}[{pixels},{channels}]"
    return program(f"""x = {shape} parameter(0) each = {t}[{channels}] parameter(1) own = {t}[{pixels}] parameter(2)
        by_channel = {shape} broadcast(each), dimensions={{1}} by_pixel = {shape} broadcast(own), dimensions={{0}}
        flipped = reverse(x), dimensions={{1}}
        r = add(multiply(flipped, by_channel), by_pixel)""")


def interleaved(t, channels):
    return program(f"x = {t}[3,{channels},{PIXELS}] parameter(0) r = transpose(x), dimensions={{0,2,1}}")


@pytest.mark.parametrize("t", ["u8", "s16", "f32", "f64", "c64"])
@pytest.mark.parametrize("channels", [2, 3, 4, 7])
def test_values_of_pixels_and_of_channels_reach_their_lanes(t, channels):
    checked(scaled(t, PIXELS, channels), threads=3)
    checked(interleaved(t, channels), threads=3)


@pytest.mark.parametrize(
    ("pixels", "channels", "lanes"), [(PIXELS, 3, 24), (PIXELS, 7, 56), (PIXELS, 8, 8), (100, 3, 3)]
)
def test_a_long_loop_takes_a_run_of_pixels_unless_one_fills_a_register(pixels, channels, lanes):
    assert lanes in lane_counts(scaled("f32", pixels, channels))


@pytest.mark.parametrize(("channels", "is_written_out"), [(3, True), (4, True), (5, False)])
def test_planes_are_interleaved_as_they_are_stored(channels, is_written_out):
    assert (32 in lane_counts(interleaved("u8", channels))) == is_written_out


def test_several_short_axes_are_one_pixel():
    text = program(f"x = u8[{PIXELS},3] parameter(0) r = u8[{PIXELS},2,3] broadcast(x), dimensions={{0,2}}")
    checked(text, threads=3)
    assert lane_counts(text) == {192}


@pytest.mark.parametrize("pixels", [PIXELS, 20_480])
def test_an_update_in_place_changes_each_pixel_once(pixels):
    state = f"s32[{pixels},3]"
    body = f"""x = {state} get-tuple-element(s), index=1
        steps = {state} broadcast(s32[3] constant({{1,5,9}})), dimensions={{1}}
        r = tuple(next, add(x, steps))"""
    entry = f"""x = {state} parameter(0) s = tuple(s32[] constant(0), x)
        w = while(s), condition=test, body=body r = get-tuple-element(w), index=1"""
    checked(program(entry, counted_loop(state, 3, body)), without="cut-batches")


def test_truth_values_are_shuffled_as_bytes():
    text = program(f"x = pred[{PIXELS},3] parameter(0) r = reverse(x), dimensions={{1}}")
    checked(text, np.random.default_rng(0).random((PIXELS, 3)) < 0.5)
    assert lane_counts(text) == {96}


@pytest.mark.parametrize("t", ["u8", "f32"])
@pytest.mark.parametrize(
    ("channels", "taken", "is_written_out"), [(4, 4, True), (8, 2, True), (12, 12, True), (40, 40, False)]
)
def test_columns_that_data_pick_from_short_rows_are_taken_in_one_pass(t, channels, taken, is_written_out):
    text = program(f"""x = {t}[{PIXELS},{channels}] parameter(0) at = s32[{taken}] parameter(1)
        r = gather(x, at), offset_dims={{0}}, collapsed_slice_dims={{1}}, start_index_map={{1}}, index_vector_dim=1,
          slice_sizes={{{PIXELS},1}}""")
    x, at = np.random.default_rng(0).integers(0, 99, (PIXELS, channels)), np.arange(taken, dtype=np.int32) * 7 % 15 - 1
    checked(text, x.astype({"u8": np.uint8, "f32": np.float32}[t]), at, threads=3)
    loops = fw.compile(text, arch="haswell", threads=1).emit("loops")
    assert (loops.count(f"in 0..{channels - 1}\n") == taken) == is_written_out


def periodic_difference(length):
    rows = f"[0:{PIXELS}]"
    return f"""last = slice(x), slice={{{rows}, [{length - 1}:{length}]}} first = slice(x), slice={{{rows}, [0:1]}}
        wrapped = concatenate(last, x, first), dimensions={{1}}
        left = slice(wrapped), slice={{{rows}, [0:{length}]}} right = slice(wrapped), slice={{{rows}, [2:{length + 2}]}}
        d = subtract(right, left)"""


@pytest.mark.parametrize("is_in_loop", [False, True])
@pytest.mark.parametrize(("length", "is_turned"), [(12, True), (100, False)])
def test_a_stencil_along_short_rows_that_are_just_made_takes_a_row_in_each_lane(length, is_turned, is_in_loop):
    state = f"f32[{PIXELS},{length}]"
    text = program(f"x = {state} parameter(0) {periodic_difference(length)}")
    if is_in_loop:
        body = f"x = {state} get-tuple-element(s), index=1 {periodic_difference(length)} r = tuple(next, d)"
        entry = f"""x = {state} parameter(0) w = while(tuple(s32[] constant(0), x)), condition=test, body=body
            r = get-tuple-element(w), index=1"""
        text = program(entry, counted_loop(state, 9, body))
    checked(text, threads=3)
    assert ("pick" in fw.compile(text, arch="haswell", threads=1).emit("loops")) == is_turned


@pytest.mark.parametrize("t", ["u8", "f32"])
@pytest.mark.parametrize("corner", [(0, 0), (3, 7), (8, 8)])
def test_a_crop_of_a_padded_image_takes_a_run_of_pixels(t, corner):
    text = program(f"""x = {t}[90,101,3] parameter(0) top = s32[] parameter(1) left = s32[] parameter(2)
        padded = pad(x, {t}[] constant(7)), padding=4_4x4_4x0_0
        r = dynamic-slice(padded, top, left, s32[] constant(0)), dynamic_slice_sizes={{90,101,3}}""")
    checked(text, arguments(text)[0], *np.int32(corner), threads=3)
    assert lane_counts(text) == {24}


@pytest.mark.parametrize(("width", "lanes"), [(5, 15), (7, 21), (21, 63), (22, 48)])
def test_a_short_row_of_pixels_is_one_run(width, lanes):
    text = program(f"""x = u8[500,9,30,3] parameter(0) each = u8[3] parameter(1)
        part = slice(x), slice={{[0:500],[0:3],[1:{width + 1}],[0:3]}}
        scales = u8[500,3,{width},3] broadcast(each), dimensions={{3}}  r = multiply(part, scales)""")
    checked(text, threads=3)
    assert lane_counts(text) == {lanes}


@pytest.mark.parametrize(("source", "lanes"), [("pad(x, u8[] constant(7)), padding=4_4", 32), ("negate(x)", 128)])
def test_a_mask_is_no_wider_than_a_register_of_bytes(source, lanes):
    text = program(f"""x = u8[32776] parameter(0) start = s32[] parameter(1)  y = {source}
        r = dynamic-slice(y, start), dynamic_slice_sizes={{32768}}""")
    checked(text)
    assert lane_counts(text) == {lanes}
