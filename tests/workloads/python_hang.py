"""python_hang.py LIBCUDA [--early]

Leaves a thread inside cuCtxSynchronize for good: with --early before it is ready, and otherwise after. Prints {line},
that of the call.
"""

import ctypes
import os
import sys
import threading
import time
from pathlib import Path

import python_driver
import workload

# The number of the system call that `pause` makes. On arm64 that is `ppoll`.
PAUSE = "73 " if os.uname().machine == "aarch64" else "34 "

driver = python_driver.load(sys.argv[1])


def wait_for_gpu() -> None:
    python_driver.bind(driver)
    driver.standin_set_hook(ctypes.CDLL(None).pause)
    driver.cuCtxSynchronize()


def hang() -> int:
    """Returns the line of the call, once the thread sleeps in it."""
    thread = threading.Thread(target=wait_for_gpu, daemon=True)
    thread.start()
    while not Path(f"/proc/self/task/{thread.native_id}/syscall").read_text().startswith(PAUSE):
        time.sleep(0.01)
    return sys._current_frames()[thread.ident or 0].f_lineno


def main() -> None:
    line = hang() if "--early" in sys.argv else None
    workload.ready()
    workload.done({"line": line or hang()})


if __name__ == "__main__":
    main()
