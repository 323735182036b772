//! Calls, copies and kernels.

use super::{Term, term};

pub const TERMS: &[Term] = &[
    term(
        &["function", "name", "call", "what"],
        "The documented name of the function, kernel or place that the row is about. Variants such as _v2 and _ptsz \
         count under that name.",
        "A driver call made inside a runtime call is not counted again.",
    ),
    term(
        &["layer"],
        "Which interface a function belongs to, such as CUDA's runtime, its driver, or the host's C library.",
        "It is not where the time went: a runtime call's time includes the driver calls inside it.",
    ),
    term(
        &["count", "calls", "times", "CUDA calls"],
        "How many there were.",
        "It does not include calls from before the attach. When events are lost, the counts by function stay exact, and \
         those of copies, regions and tasks fall short.",
    ),
    term(
        &["lost"],
        "Calls that found no room in the event buffer. They are in the count and the total time.",
        "They are not in percentiles, copies, kernels or ledgers. It has nothing to do with lost memory; for that, \
         see class.",
    ),
    term(
        &["errors", "failed", "error_codes", "failed_bytes", "status", "error"],
        "Calls that returned an error, their codes, and the bytes that they asked for.",
        "The call that returns an error need not have caused it: CUDA reports a kernel's fault at a later call.",
    ),
    term(
        &["answers"],
        "Statuses other than 0 that are no errors: a poll's \"not ready\", and \"deinitialized\" from a call that is \
         made as the process exits.",
        "They are not in errors.",
    ),
    term(
        &["bytes", "size"],
        "The size: asked for by calls, moved by copies, or held by blocks.",
        "It is what the program asked for, not what the driver rounded that up to.",
    ),
    term(
        &["unsized_calls", "unsized_copies"],
        "Calls or copies whose size could not be read. The bytes beside them are then a lower bound.",
        "They did not move zero bytes.",
    ),
    term(
        &["total", "took", "duration", "time", "host time", "time in calls", "in CUDA", "call_ns"],
        "Time on the host from a call's entry to its return, summed over calls and threads.",
        "It is not GPU time: a launch or an asynchronous copy returns before its work is done, and a later wait \
         pays for it.",
    ),
    term(
        &["mean"],
        "The average: of the calls' times on the host, or of a metric's samples.",
        "It is not the typical call, since a few slow ones can dominate it. See p50.",
    ),
    term(
        &["min", "max", "last"],
        "The lowest, highest and latest value. For calls, these are times on the host.",
        "For a sampled metric they are not the true extremes, which can fall between samples.",
    ),
    term(
        &["p50", "p90", "p99", "p99.9", "percentile", "latency"],
        "The time on the host within which that share of the calls returned, to three significant digits.",
        "It is not GPU time, and the probes' own share has not been taken off.",
    ),
    term(
        &["probe"],
        "The estimated part of the mean time that is the probes' own.",
        "It is not measured for each call, and leaves out stack walks.",
    ),
    term(
        &["behind_work"],
        "Blocking copies that may first have waited for work that was queued before them.",
        "Their time is not the copy's own, so the bandwidth leaves them out.",
    ),
    term(
        &["bandwidth", "bytes_per_second"],
        "For copies, bytes over the time that they took. For a leak, how fast its site grows or shrinks.",
        "An asynchronous copy has no bandwidth on the host, because its call returns before the data moves.",
    ),
    term(
        &["direction", "kind", "from_device", "to_device"],
        "Which way a copy goes: H is the host, D a device, and PtoP is between two devices. For a finding, which \
         rule raised it.",
        "Unknown is not a guess: it means that a pointer was in no ledger and could not be told apart.",
    ),
    term(
        &["kernel"],
        "The kernel's demangled name. Its row is the total, and if it ran in several shapes they follow.",
        "The rows do not say how long kernels ran, unless GPU timing was on.",
    ),
    term(
        &["launches"],
        "How often the kernel was handed to the GPU without an error.",
        "It is not how many have finished.",
    ),
    term(
        &["grid", "block", "shape"],
        "The blocks in a launch, and the threads in each block.",
        "They are not how many run at once; see occupancy.",
    ),
    term(
        &["shared", "dynamic_shared", "dyn shared"],
        "The dynamic shared memory that the launch asked for, for each block.",
        "It does not include the kernel's static shared memory.",
    ),
    term(
        &["copies", "copy_bytes", "memsets", "memset_bytes", "kernels", "copied"],
        "How many copies, memsets or kernels there were, and the bytes of the first two. For a graph, in all its \
         replays together.",
        "Work that was only recorded into a graph is not counted until it is replayed.",
    ),
    term(
        &["host memory", "pageable", "pinned"],
        "What the host's end of a copy is: pinned for the device to reach directly, managed, or pageable and so \
         staged by the driver.",
        "After a late attach it can be unknown, which is not pageable: the memory may have been pinned unseen.",
    ),
    term(
        &["synchronous"],
        "Whether the copy was asked for by a function that does not queue its work.",
        "It is not proof that the call waited: a copy within a device returns early.",
    ),
    term(
        &["stream", "streams"],
        "The streams that the work was queued on.",
        "They do not show whether work on two streams overlapped.",
    ),
    term(
        &["registers", "regs", "static shared", "local", "cubin", "architecture", "resources note"],
        "What the kernel was compiled to use, from its cubin for that architecture: registers and local memory for \
         each thread, and shared memory for each block.",
        "They are not known for a kernel that has only PTX.",
    ),
    term(
        &["occupancy", "limit", "limited_by"],
        "The share of a multiprocessor's warps that this kernel in this shape could keep resident, and the resource \
         that caps it.",
        "It is theoretical, not measured, and higher is not always faster.",
    ),
    term(
        &["shapes"],
        "How many combinations of grid, block and shared memory a kernel was launched with.",
        "Its total counts the same launches as the rows of its shapes, so do not add the two.",
    ),
    term(
        &["graph", "replays", "replayed", "in graphs"],
        "A CUDA graph, how often it was launched, and how many of a kernel's launches came from such replays.",
        "Capturing a graph is not running it.",
    ),
    term(
        &["unknown_replays", "unknown"],
        "Replays of a graph whose contents are not all known, as when it was captured before the attach.",
        "The work that they did is not in the counts of kernels and copies.",
    ),
    term(
        &["GPU time", "gpu_timing", "gpu_total", "work", "timed", "gpu_timed", "GPU mean", "GPU max", "GPU bandwidth"],
        "With --gpu-timing, the time from start to end on the GPU as CUPTI reports it, for each kind of work, and \
         how many were timed.",
        "It is not host time, and since work overlaps, totals can exceed the run's length.",
    ),
    term(
        &["queue delay", "queued", "submit delay", "submitted", "start delay", "since call"],
        "Mean waits before work starts on the GPU: in the driver's command buffer, from that buffer's submission, \
         and in all from the launching call.",
        "A long delay is not a fault: it usually means that the host is running ahead.",
    ),
    term(
        &["launched by"],
        "The traced call that asked for the GPU's work.",
        "It is not known for unified memory's work, or for a call that was lost.",
    ),
];
