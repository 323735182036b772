"""One rank of a gloo job, of which rank 1 goes its own way at the third step. Each prints its rank just before that.

Usage: torch_hangs.py branch|lock|loader|dead|computing|sleeping|healthy

The first four hang. In the next two, rank 1 is only slow. Each line where rank 1 ends up names its case in a comment.
"""

import os
import sys
import threading
import time

import torch
import torch.distributed as dist


class Silent(torch.utils.data.Dataset):  # type: ignore[misc]
    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: int) -> int:
        threading.Event().wait()
        return index


def go_astray(case: str) -> None:
    if case == "branch":
        dist.recv(torch.zeros(1), src=0)  # branch
    elif case == "lock":
        lock = threading.Lock()
        with lock:
            lock.acquire()  # lock
    elif case == "loader":
        next(iter(torch.utils.data.DataLoader(Silent(), num_workers=1)))  # loader
    elif case == "dead":
        # A rank that fails has torchrun end the others. One that leaves without an error does not.
        os._exit(0)
    elif case == "computing":
        while True:
            sum(range(1000))
    elif case == "sleeping":
        time.sleep(600)


def main() -> None:
    case = sys.argv[1]
    dist.init_process_group("gloo")
    for step in range(1_000_000):
        if step == 2:
            print(f"rank {dist.get_rank()} is ready", flush=True)
            if dist.get_rank() == 1:
                go_astray(case)
            elif case == "dead":
                # gloo would notice the closed socket. The store does not.
                dist.distributed_c10d._get_default_store().wait(["never set"])
        dist.all_reduce(torch.ones(4))


if __name__ == "__main__":
    main()
