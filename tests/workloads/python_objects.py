"""Builds a seeded random graph of objects, and judges the paths that a census gives to them.

It prints what it holds. It then reads a line of JSON with a path for each payload's class, and prints what is wrong with
those. After that it grows, and waits for the end of its input.
"""

from __future__ import annotations

import array
import collections
import contextvars
import functools
import gc
import json
import random
import re
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

STEP = re.compile(r"\[\*\]|\.keys\(\)\[\*\]|\.<locals>\.\w+|\.\w+")


class Plain:
    link_a: object
    link_b: object


class Slotted:
    __slots__ = ("link_a", "link_b")
    link_a: object
    link_b: object


class Hashable(Plain):
    """Lets a set, or the key of a dict, lead to anything."""


def attributes(holder: Any, a: object, b: object) -> Any:
    holder.link_a, holder.link_b = a, b
    return holder


def with_dict(a: object, b: object) -> object:
    holder = attributes(Plain(), a, b)
    vars(holder)
    return holder


def closure(a: object, b: object) -> object:
    return lambda: (a, b)


def defaults(a: object, b: object) -> object:
    return lambda x=a, y=b: None


def suspended(a: object, b: object) -> Iterator[None]:
    yield


def started(a: object, b: object) -> object:
    generator = suspended(a, b)
    next(generator)
    return generator


def failed(a: object, b: object) -> object:
    try:
        raise ValueError("secret message")
    except ValueError as error:
        return error


def long_deque(a: object, b: object) -> object:
    queue = collections.deque([None] * 100 + [a] + [None] * 70 + [b])
    for _ in range(90):
        queue.popleft()
    return queue


MAKERS: list[Callable[[object, object], object]] = [
    lambda a, b: [a, b],
    lambda a, b: (a, b),
    lambda a, b: {"secret_key": a, "secret_other": b},
    lambda a, b: {1: a, attributes(Hashable(), b, None): None},
    lambda a, b: collections.defaultdict(list, secret_key=a, secret_other=b),
    lambda a, b: {attributes(Hashable(), a, b)},
    lambda a, b: attributes(Plain(), a, b),
    lambda a, b: attributes(Slotted(), a, b),
    lambda a, b: types.SimpleNamespace(link_a=a, link_b=b),
    lambda a, b: functools.partial(print, a, b),
    with_dict,
    closure,
    defaults,
    started,
    failed,
    long_deque,
]


def build(seed: int) -> None:
    """Makes three layers of holders over the payloads. Some globals skip layers, and some lists lead back up."""
    rng = random.Random(seed)
    layer: list[object] = [type(f"Payload{n}", (bytearray,), {})(5000) for n in range(96)]
    everything: list[object] = []
    for width in (64, 48, 32):
        layer = [MAKERS[n % len(MAKERS)](rng.choice(layer), rng.choice(layer)) for n in range(width)]
        everything += layer
    for n in range(len(everything)):
        if type(everything[n]) is list:
            everything[n].append(rng.choice(everything))  # type: ignore[attr-defined]
    globals().update({sys.intern(f"root{n}"): it for n, it in enumerate(layer + rng.sample(everything, 8))})
    # A traceback keeps this frame.
    del layer, everything


def is_namespace(holder: object) -> bool:
    return holder is globals() or (type(holder) is dict and "link_a" in holder)


def distance(payload: object, known: set[int]) -> int:
    """The fewest steps from this module to an object, by `gc.get_referrers`. A `__dict__` is part of its owner."""
    level, seen = [payload], {id(payload)}
    for steps in range(1, 30):
        level = [it for it in gc.get_referrers(*level) if id(it) in known and id(it) not in seen]
        if any(it is globals() for it in level):
            return steps
        level += [it for it in gc.get_referrers(*filter(is_namespace, level)) if id(it) in known]
        seen.update(map(id, level))
    return -1


def take(holder: Any, step: str) -> list[Any]:
    if step == "[*]":
        is_container = isinstance(holder, (list, tuple, set, collections.deque))
        return list(holder.values() if isinstance(holder, dict) else holder if is_container else [])
    if step == ".keys()[*]":
        return list(holder) if isinstance(holder, dict) else []
    if step.startswith(".<locals>."):
        variables = getattr(getattr(holder, "gi_frame", holder), "f_locals", {})
        return [variables.get(step.rpartition(".")[2])]
    return [getattr(holder, step[1:], None)]


def judge(paths: dict[str, str]) -> dict[str, object]:
    alive = gc.get_objects()
    known = set(map(id, alive)) - {id(sys._getframe())}
    payloads = [it for it in alive if type(it).__name__.startswith("Payload")]
    distances = [distance(payload, known) for payload in payloads]
    wrong = []
    for payload, shortest in zip(payloads, distances):
        path = paths.get(type(payload).__name__, "")
        steps, reached = STEP.findall(path), [sys.modules["__main__"]]
        for step in steps:
            reached = [it for holder in reached for it in take(holder, step)]
        if path != "__main__" + "".join(steps) or len(steps) != shortest or not any(it is payload for it in reached):
            wrong.append(f"{type(payload).__name__} is {shortest} steps away, and not at {path}")
    return {"judged": len(payloads), "wrong": wrong}


class Corpus:
    meta = [f"secret {n}" * (n % 7) + "é€"[: n % 3] + str(n) for n in range(1000, 3000)]
    numbers = [7**n for n in range(20, 500)]
    tables = [{n: None for n in range(size)} for size in range(1, 200, 9)]
    sets = [set(range(size)) for size in range(1, 200, 9)]
    arrays = [array.array(code, range(100)) * 9 for code in "bhid"]
    rows = [(None,) * size for size in range(1, 99)]


# A census does not follow the entries of a bounded cache in 3.9.
@functools.lru_cache(maxsize=8 if sys.version_info >= (3, 10) else None)
def cached(size: int) -> bytes:
    return bytes(size)


def group(path: str, items: list[Any], **more: object) -> dict[str, object]:
    total = sum(map(sys.getsizeof, items))
    name = "array.array" if isinstance(items[0], array.array) else type(items[0]).__name__
    return {"held_by": path, "type": name, "count": len(items), "bytes": total, **more}


class Pair(tuple):  # type: ignore[type-arg]
    """Its instances have a `__dict__` behind their items."""


variable: contextvars.ContextVar[bytearray] = contextvars.ContextVar("variable")
pair = attributes(Pair((1, 2, 3)), bytes(40_000), None)
far: Any = [[[bytearray(50_000)], bytearray(60_000)]]
# Each of these keeps a pointer that it has only borrowed, and is nearer than the real holder.
contextvars.Context().run(variable.set, far[0][0][0])
with memoryview(far[0][1]) as released:
    pass


def lose_a_cycle() -> dict[str, object]:
    lost = Plain()
    attributes(lost, lost, bytes(70_000))
    return group("<unreachable Plain>.link_b", [lost.link_b])


def main() -> None:
    gc.disable()
    build(int(sys.argv[1]))
    gc.collect()
    batch = bytes(90_000)
    groups = [group(f"__main__.Corpus.{name}[*]", getattr(Corpus, name)) for name in vars(Corpus) if name[0] != "_"]
    groups += [group("main.<locals>.batch", [batch]), lose_a_cycle()]
    groups += [group("__main__.pair.link_a", [pair.link_a]), group("__main__.far[*][*]", [far[0][1]])]
    groups += [group("__main__.far[*][*][*]", far[0][0])]
    cached_bytes = sys.getsizeof(cached(80_000))
    print(json.dumps({"groups": groups, "cached_bytes": cached_bytes}), flush=True)
    verdict = judge(json.loads(sys.stdin.readline()))
    Corpus.meta += [str(n) * 100 for n in range(1000, 6000)]
    print("verdict", json.dumps({**verdict, "grown_bytes": sum(map(sys.getsizeof, Corpus.meta[2000:]))}), flush=True)
    sys.stdin.read()


main()
