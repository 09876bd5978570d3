"""Calls out of a program: to Python, with and without an effect, and to LAPACK. Also Fourier transforms."""

import numpy as np

import fusewright as fw
from random_programs.arrays import ArrayOps
from random_programs.values import listed, shape_of, tuple_shape

LOG = []  # what the calls with an effect have seen, in order

fw.register_custom_call("random.swap", lambda x, y: (y, np.flip(x)))
fw.register_custom_call("random.log", lambda x: LOG.append(x) or x)


class Calls(ArrayOps):
    def host_call(self, x):
        if self.random.random() < 0.5:
            return self.emit(x.dims, f'custom-call({x.name}), custom_call_target="random.log", {_EFFECT}')
        y = self.random.choice(self.values)
        text = f'custom-call({x.name}, {y.name}), custom_call_target="random.swap"'
        return self.unpack(self.line(tuple_shape([y.shape, x.shape]), text), [y, x])

    def fourier(self, x):
        """Of two or four points along each axis, which takes no rounding."""
        lengths = [self.random.choice([2, 4]) for _ in range(self.random.randint(1, 2))]
        self.dtype, kind = self.random.choice([("c64", "FFT"), ("f32", "RFFT")])
        batch = x.dims[: self.random.randint(0, 2)]
        x = self.fit(self.small(self.convert(x)), (*batch, *lengths))
        dims = (*x.dims[:-1], lengths[-1] // 2 + 1) if kind == "RFFT" else x.dims
        self.dtype = "c64"
        return self.small(self.emit(dims, f"fft({x.name}), fft_type={kind}, fft_length={listed(lengths)}"))

    def lapack(self, x):
        """On triangles with a diagonal of ones, for which no routine has to round."""
        self.dtype = self.random.choice(["f32", "f64", "c64"])
        batch, size = self.random.choice([(), (), (3,)]), self.random.randint(1, 4)
        dims, rank, letter = (*batch, size, size), len(batch) + 2, {"f32": "s", "f64": "d", "c64": "c"}[self.dtype]
        rows, columns = (self.emit(dims, f"iota(), iota_dimension={axis}", "s32") for axis in (rank - 2, rank - 1))
        above, on = (self.compare(rows, columns, direction) for direction in ("LT", "EQ"))
        a = self.select(above, self.fit(self.convert(x), dims), self.select(on, self.full(dims, 1), self.full(dims, 0)))

        def call(routine, shape, operands, config=""):
            text = f'custom-call({operands}), custom_call_target="lapack_{letter}{routine}_ffi", {_TYPED}'
            return self.line(shape, f"{text}, backend_config={{{config}}}")

        info, kind = shape_of(batch, "s32"), self.random.choice(["trsm", "getrf", "potrf"])
        if kind == "trsm":
            config = "diag = 78 : ui8, side = 76 : ui8, trans_x = 78 : ui8, uplo = 85 : ui8"
            return self.small(
                self.emit(dims, f"copy({call(kind, a.shape, f'{a.name}, {self.other(dims).name}', config)})")
            )
        if kind == "potrf" and self.dtype != "c64":
            axes = f"lhs_batch_dims={listed(range(rank - 2))}, rhs_batch_dims={listed(range(rank - 2))}"
            axes += f", lhs_contracting_dims={{{rank - 2}}}, rhs_contracting_dims={{{rank - 2}}}"
            square = self.emit(dims, f"dot({a.name}, {a.name}), {axes}")
            whole = call(kind, tuple_shape([a.shape, info]), square.name, "uplo = 85 : ui8")
        else:
            whole = call("getrf", tuple_shape([a.shape, shape_of(dims[:-1], "s32"), info]), a.name)
        return self.small(self.unpack(whole, [a]))


_EFFECT = "custom_call_has_side_effect=true"
_TYPED = "api_version=API_VERSION_TYPED_FFI"
