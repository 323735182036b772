"""python_stalls.py LIBCUDA CASE...

Feeds the GPU, and stalls in each CASE in turn, four times over. Prints {ns, lines}: how long the feeding thread was held
up in each case, and the line of each culprit. With PERIOD in the environment, a stall takes about that many seconds.
"""

import ctypes
import gc
import multiprocessing
import os
import queue
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import python_driver
import workload
from stopwatch import Stopwatch, marked_lines, terms_for

ROUNDS = 4
PR_SET_PDEATHSIG = 1
PERIOD = float(os.environ.get("PERIOD", "0.2"))
TERMS = terms_for(PERIOD)

watch = Stopwatch()
mutex = threading.Lock()
items: "queue.Queue[int]" = queue.Queue()
orders, worker_end = multiprocessing.Pipe()


def beside(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def sleep() -> None:
    with watch.timing("sleep"):
        time.sleep(PERIOD)  # sleep


def cpu() -> None:
    with watch.timing("cpu"):
        sum(range(TERMS))  # cpu


def io() -> None:
    near, _far = socket.socketpair()
    near.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, bytes(8) + int(PERIOD * 1e6).to_bytes(8, sys.byteorder))
    with watch.timing("io"):
        near.send(bytes(1 << 22))  # io


def lock() -> None:
    def hold() -> None:
        with mutex:
            was_taken.set()
            time.sleep(PERIOD)  # lock

    # On a busy machine the mutex may have been released again before this thread first looks.
    was_taken = threading.Event()
    beside(hold)
    while not was_taken.is_set():
        time.sleep(0)
    feed()
    with watch.timing("lock"), mutex:
        pass


def gil() -> None:
    def hog() -> None:
        time.sleep(0.03)
        with watch.timing("gil"):
            sum(range(TERMS))  # gil

    thread = beside(hog)
    while thread.is_alive():
        feed()


def collect() -> None:
    with watch.timing("collect"):
        gc.collect()  # collect


def handover() -> None:
    def produce() -> None:
        # By then the consumer waits for the queue, and not for the GIL.
        time.sleep(0.03)
        sum(range(TERMS))  # handover
        items.put(0)

    beside(produce)
    with watch.timing("handover"):
        items.get()


def serve_orders() -> None:
    orders.close()
    while worker_end.poll(None) and worker_end.recv():
        sum(range(TERMS))  # pipe
        worker_end.send(None)


def pipe() -> None:
    orders.send(True)
    with watch.timing("pipe"):
        orders.recv()


def newcomer() -> None:
    """A new thread makes calls that give the GPU nothing, and computes before its first one that does."""

    def handle(terms: int) -> None:
        python_driver.bind(driver)
        with watch.timing("newcomer"):
            sum(range(terms))  # newcomer
        feed()

    beside(lambda: handle(0)).join()
    beside(lambda: handle(TERMS)).join()


def preempted() -> None:
    """Shares a processor with a greedier process. Its time is the scheduler's count of how long this thread waited."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.nice(19)
    before = waited_ns()
    os.kill(rival, signal.SIGCONT)
    feed()
    sum(range(TERMS))
    feed()
    os.kill(rival, signal.SIGSTOP)
    watch.ns["preempted"] = watch.ns.get("preempted", 0) + waited_ns() - before


def waited_ns() -> int:
    return int(Path("/proc/thread-self/schedstat").read_text().split()[1])


def compete(parent: int) -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    os.kill(os.getpid(), signal.SIGSTOP)
    while os.getppid() == parent:
        pass
    os._exit(0)


def feed() -> None:
    python_driver.check(driver.cuMemsetD8Async(block, 0, ctypes.c_size_t(1), None))


cases = sys.argv[2:]
if "pipe" in cases:
    multiprocessing.get_context("fork").Process(target=serve_orders, daemon=True).start()
parent = os.getpid()
if "preempted" in cases and (rival := os.fork()) == 0:
    compete(parent)
gc.disable()
gc.freeze()
# A collection then takes most of a period, however slow the machine is.
garbage: "list[list[None]]" = [[] for _ in range(TERMS // 3 if "collect" in cases else 0)]
driver, block = python_driver.load(sys.argv[1]), ctypes.c_uint64()
python_driver.check(driver.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(1)))
workload.ready()
for case in cases * ROUNDS:
    feed()
    globals()[case]()
    feed()
workload.done({"ns": watch.ns, "lines": marked_lines(__file__)})
