"""Compiles a function with JAX, calls it, and keeps the results. XLA chooses the kernels and their names."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import selftest_gate as gate

CALLS = 5
kept: list[jax.Array] = []


def work() -> dict[str, object]:
    function = jax.jit(lambda x: jnp.tanh(x) * 2 + 1)
    kept.extend(function(values).block_until_ready() for _ in range(CALLS))
    return {"least_launches": CALLS, "kept_bytes": sum(array.nbytes for array in kept)}


gate.use_devices(1)
values = jax.device_put(jnp.ones(1 << 20, dtype=jnp.float32), jax.devices("gpu")[0])
jax.jit(lambda x: x + 1)(values).block_until_ready()
gate.serve(jax.__version__, work)
