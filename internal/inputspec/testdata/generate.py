"""Writes this folder's arrays with NumPy. The tests do not run it."""

from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
DTYPES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 "
    "float16 float32 float64 complex64 complex128"
).split()

counting = np.arange(24).reshape(2, 3, 4)
arrays = {name: counting.astype(name) for name in DTYPES} | {
    "fortran": np.asfortranarray(counting.astype("<f4")),
    "fortran_big_endian": np.asfortranarray(counting.astype(">i2")),
    "complex_big_endian": np.array([1 + 2j, 3 - 4j], ">c8"),
    "scalar": np.float64(2.5),
    "vector": np.array([1, 2, 3], "<i8"),
    "empty": np.zeros((2, 0, 3), "<f4"),
    "object": np.array([{}, None]),
    "strings": np.array(["a", "bc"]),
    "structured": np.zeros(2, [("x", "<f4"), ("y", "<i4")]),
    "dates": np.zeros(2, "datetime64[s]"),
}
for name, array in arrays.items():
    np.save(HERE / f"{name}.npy", array)
for major in (2, 3):
    with open(HERE / f"version{major}.npy", "wb") as file:
        np.lib.format.write_array(file, arrays["vector"], version=(major, 0))
