"""Grows PyTorch's caching allocator by keeping tensors, after some were already made before `ready`.

Prints {reserved_before, reserved_after, reserved_growth, segments, tensors, bytes_in, bytes_out}, where segments is how
many blocks the allocator took from CUDA after `ready`.
"""

import torch
import workload

STEPS = 24


def step(elements: int) -> torch.Tensor:
    """Copies a tensor in, computes on it, copies the result out, and returns the result on the device."""
    host = torch.full((elements,), 3.0)
    result = (host.to("cuda") * 2 + 1).relu()
    returned = result.cpu()
    if workload.REAL_GPU and not torch.equal(returned, host * 2 + 1):
        raise RuntimeError("the GPU's result is wrong")
    return result


def segments() -> int:
    return int(torch.cuda.memory_stats()["segment.all.allocated"])


def main() -> None:
    torch.set_num_threads(1)
    kept = [step(1000), step(1_000_000)]
    torch.cuda.synchronize()
    reserved_before, segments_before = torch.cuda.memory_reserved(), segments()
    workload.ready()

    sizes = [(20_000, 200_000, 900_000, 3_000_000)[i % 4] + 1000 * i for i in range(STEPS)]
    for elements in sizes:
        kept.append(step(elements))
    torch.cuda.synchronize()

    copied = sum(sizes) * kept[0].element_size()
    workload.done(
        {
            "reserved_before": reserved_before,
            "reserved_after": torch.cuda.memory_reserved(),
            "reserved_growth": torch.cuda.memory_reserved() - reserved_before,
            "segments": segments() - segments_before,
            "tensors": len(sizes),
            "bytes_in": copied,
            "bytes_out": copied,
        }
    )


if __name__ == "__main__":
    main()
