"""Writes narrow_floats.json: PyTorch's conversions of floats under 32 bits.

For each dtype, "decoded" has the float32 bits of 256 codes (every code of a
float8 type; every 257th of a 16-bit one) and "encoded" has the code of each of
"inputs", which are float32 bits too. The tests do not run this script.
"""

import json
from pathlib import Path

import torch

DTYPES = (
    "float16 bfloat16 float8_e5m2 float8_e4m3fn "
    "float8_e5m2fnuz float8_e4m3fnuz float8_e8m0fnu"
).split()

ties = [1 + k / 2**bits for bits in (1, 3, 4, 8, 11) for k in (1, 1.01, 3)]
tiny = [k / 2**e for e in (9, 10, 11, 17, 18, 25, 127, 128) for k in (1, 1.1, 1.5, 3)]
large = [240, 247, 248, 448, 464, 465, 57344, 61439, 61440, 65519, 65520, 3.4e38]
positive = torch.tensor([0, 0.1, 1.99, float("inf"), *ties, *tiny, *large])
inputs = torch.cat([positive, -positive, torch.tensor([float("nan")])])

table = {}
for name in DTYPES:
    dtype = getattr(torch, name)
    raw = torch.uint8 if dtype.itemsize == 1 else torch.uint16
    codes = torch.arange(256, dtype=torch.uint8).repeat_interleave(dtype.itemsize)
    table[name] = {
        "decoded": codes.view(dtype).float().view(torch.uint32).tolist(),
        "inputs": inputs.view(torch.uint32).tolist(),
        "encoded": inputs.to(dtype).view(raw).tolist(),
    }
Path(__file__).with_suffix(".json").write_text(json.dumps(table) + "\n")
