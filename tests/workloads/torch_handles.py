"""Takes streams from PyTorch's pools, and times and polls each step with events. One line keeps an event from each.

Prints {kept}.
"""

import time

import torch
import workload

STEPS = 80
kept: list[torch.cuda.Event] = []


def main() -> None:
    torch.set_num_threads(1)
    tensor = torch.ones(8, device="cuda")
    workload.ready()
    for step in range(STEPS):
        with torch.cuda.stream(torch.cuda.Stream(priority=-(step % 4))):
            done = torch.cuda.Event()
            tensor.add_(1)
            done.record()
            while not done.query():
                pass
        kept.append(torch.cuda.current_stream().record_event())  # keeps the event
        time.sleep(0.05)
    workload.done({"kept": len(kept)})


if __name__ == "__main__":
    main()
