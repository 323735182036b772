"""Keeps bytes in a variable of `main`, while the frames inside `main` come and go as fast as they can.

Each level of the recursion passes through native code, so the native stack changes too. A generator comes and goes.
"""

import itertools


def descend(depth: int) -> int:
    return sum(map(widen if depth % 3 else descend, [depth - 1])) if depth else 0


def widen(depth: int) -> int:
    """Its frame is larger than that of `descend`, so the frames of two moments lie at different addresses."""
    a = b = c = d = e = depth
    return descend(max(a, b, c, d, e))


def main() -> None:
    batch = bytes(90_000)
    print("ready", flush=True)
    for depth in itertools.cycle([40, 1, 17, 0, 29, 5]):
        descend(min(depth, len(batch)))
        for _ in (step + 1 for step in range(depth)):
            pass


main()
