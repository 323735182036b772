//! The kinds of finding.

use super::{Term, term};

pub const TERMS: &[Term] = &[
    term(
        &["findings", "evidence", "advice", "bytes_at_stake", "ns_at_stake", "finding", "message"],
        "At most five things to look at first, each with the figures that raised it and what to try. They are \
         ranked by their share of the memory or of the run's time.",
        "What is at stake is not a promised gain, and no finding is drawn from a metric that is unknown.",
    ),
    term(
        &["lost_memory"],
        "A scan found no pointer to these blocks.",
        "It is not proof if the program disguises its pointers, or keeps them only on the device.",
    ),
    term(
        &["out_of_memory"],
        "A call failed for want of memory, or PyTorch raised OutOfMemoryError. The report has the holders of that moment.",
        "It need not be fatal: an allocator may empty its cache and try again, and a program may catch the error.",
    ),
    term(
        &["bad_free", "bad_frees"],
        "CUDA refused to free a block: twice, by an address inside it, or with the wrong function.",
        "A second free that succeeds, because the address was handed out again, is not among them.",
    ),
    term(
        &["growing_leak"],
        "A site whose floor of live bytes keeps rising, with the time until the device is full at that rate.",
        "It is not yet told apart from a cache that has still to fill.",
    ),
    term(
        &["growing_tensors"],
        "More and more of the tensors that one line allocates are kept. Where a whole model's are, the line is the one \
         that ran the model.",
        "It is not the line that keeps them, which may come later: look for where the result goes.",
    ),
    term(
        &["growing_handles"],
        "One stack creates streams, events, modules, graphs or the like and does not destroy them.",
        "What they cost is unknown: the driver's memory for them is in NVML's figure, and in no ledger.",
    ),
    term(
        &["failing_calls"],
        "A function keeps failing with one status.",
        "It is not raised by statuses that are answers, such as \"not ready\", nor by failed allocations.",
    ),
    term(
        &["fragmentation"],
        "PyTorch ran out of memory with more free in its cache than it asked for, but not in one piece.",
        "It is not cured by empty_cache(), which PyTorch has already tried.",
    ),
    term(
        &["growing_pool"],
        "A caching allocator keeps taking more memory from CUDA.",
        "Its stack shows what grew the pool, not what holds the memory.",
    ),
    term(
        &["levelled_pool"],
        "A pool or caching allocator holds memory, and has stopped growing.",
        "It does not rule out a leak inside the pool.",
    ),
    term(
        &["hot_allocation"],
        "A site keeps allocating a size that it has just freed, and that takes a share of the run's time.",
        "It is not a leak.",
    ),
    term(
        &["pageable_copies"],
        "Copies between the device and ordinary host memory, which the driver has to stage, take a share of the \
         run's time.",
        "Not all of that time can be saved: a synchronous copy also waits for earlier kernels.",
    ),
    term(
        &["tiny_copies"],
        "Many copies are so small that the call costs more than the transfer.",
        "It is not the link that is slow.",
    ),
    term(
        &["spinning_wait"],
        "A synchronising call keeps a core busy while it waits.",
        "It does not slow the GPU. It is CUDA's default, and matters when cores are scarce.",
    ),
    term(
        &["idle_gpu"],
        "The GPU had little to do while a host thread was busy outside CUDA's waits.",
        "It does not say what the host was doing. The gaps, the steps and --profile do.",
    ),
    term(
        &["stuck_rank"],
        "In a dump, the main thread of every rank waits, and they are not all at the same line, or have not launched the same NCCL collectives.",
        "It is not proof of a hang: a step that is slower than the watch looks the same.",
    ),
    term(
        &["host_stall"],
        "No thread feeds the GPU for a good share of the run, or in long spikes, for one cause and at one line.",
        "It is not raised for a job that waits for requests or sleeps by choice, nor for gaps that the GPU works through.",
    ),
    term(
        &["blocking_sync"],
        "A line such as .item() or .cpu() keeps emptying the GPU's queue, and the GPU then has nothing to do.",
        "A long wait alone is no fault: a job that its GPU holds back must wait somewhere.",
    ),
    term(
        &["slow_rank"],
        "One rank reaches the collectives after the others, which wait for it.",
        "It sees the host only, and so not a rank whose GPU or network is slow.",
    ),
    term(
        &["mismatched_collectives"],
        "The ranks of a communicator gave one collective different functions, counts, types, reductions or roots.",
        "Its absence proves little: only a sample of the collectives, and the latest, are compared.",
    ),
    term(
        &["growing_host_memory"],
        "A process's resident anonymous memory has risen throughout the time since the job's first launch.",
        "It is not known to be a leak: a cache that is still filling looks the same.",
    ),
    term(
        &["throttling"],
        "Power or heat held down the clocks of a GPU that the traced processes use.",
        "It is not raised by idle clocks, or by clocks that someone set.",
    ),
    term(
        &["unexplained_memory"],
        "NVML says that the process holds much more than the ledger and a context account for.",
        "It is not known to be a leak.",
    ),
];
