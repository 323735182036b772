"""Says which frameworks this Python has, without importing them, and where NVIDIA's wheels have their libraries."""

import glob
import importlib.util
import os
import sys

import selftest_gate as gate

gate.send(
    {
        "executable": sys.executable,
        "packages": [name for name in ("torch", "triton", "jax", "cupy", "cuda") if importlib.util.find_spec(name)],
        "library_dirs": [
            folder for path in sys.path for folder in sorted(glob.glob(os.path.join(glob.escape(path), "nvidia/*/lib")))
        ],
    }
)
