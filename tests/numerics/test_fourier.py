import numpy as np
import pytest
from programs import program

import fusewright as fw

_REFERENCES = {"FFT": np.fft.fftn, "IFFT": np.fft.ifftn, "RFFT": np.fft.rfftn, "IRFFT": np.fft.irfftn}


def transform(kind, batch, lengths, bits=32):
    dims = [*batch, *lengths[:-1], lengths[-1] // 2 + 1 if kind == "IRFFT" else lengths[-1]]
    t = f"f{bits}" if kind == "RFFT" else f"c{2 * bits}"
    listed = ",".join(map(str, lengths))
    return program(f"x = {t}{dims} parameter(0) r = fft(x), fft_type={kind}, fft_length={{{listed}}}"), dims


@pytest.mark.parametrize(
    ("kind", "batch", "lengths", "bits"),
    [
        ("FFT", [], [1 << 15], 32),
        ("RFFT", [], [2 * 3**8], 64),
        ("IRFFT", [], [5 << 12], 32),
        ("IFFT", [3], [131], 64),
        ("RFFT", [17], [2 * 257], 32),
        ("IRFFT", [], [3, 1009], 32),
        ("IRFFT", [2], [262], 64),
    ],
)
def test_a_transform_is_accurate(kind, batch, lengths, bits):
    text, dims = transform(kind, batch, lengths, bits)
    real, imag = np.random.default_rng(0).normal(size=(2, *dims)).astype(f"f{bits // 8}")
    x = real if kind == "RFFT" else real + 1j * imag
    wide = x.astype(np.result_type(x, np.float64))
    exact = _REFERENCES[kind](wide, lengths, range(-len(lengths), 0))
    assert np.linalg.norm(fw.compile(text)(x) - exact) < 4 * np.finfo(x.dtype).eps * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("kind", "length"), [("RFFT", 1 << 26), ("IRFFT", 3**15), ("FFT", 10**7), ("RFFT", 100_003), ("IFFT", 100_003)]
)
def test_a_transform_needs_at_most_four_times_its_input(kind, length):
    report = fw.compile(transform(kind, [], [length])[0], threads=2).explain()
    most = 4 * report.memory.argument_bytes
    if length == 100_003:  # a convolution keeps the spectrum of its kernel
        assert max(report.temporary_bytes, report.memory.constant_bytes) <= most
    else:
        assert report.temporary_bytes + report.memory.constant_bytes <= most
