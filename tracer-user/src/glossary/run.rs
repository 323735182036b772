//! The run, its processes and its quality.

use super::{Term, term};

pub const TERMS: &[Term] = &[
    term(
        &["pid", "pid, device", "process", "command", "processes"],
        "The process, by its id in gputrace's own PID namespace.",
        "It is not the id that the process has inside a container.",
    ),
    term(
        &["thread", "thread_name"],
        "The thread, by its id on the host.",
        "It is not a CUDA stream, nor a Python thread's ident.",
    ),
    term(
        &["at", "start", "end", "elapsed", "first_ns", "last at"],
        "Time since the trace began.",
        "It is not time since the program began, unless gputrace started it.",
    ),
    term(
        &["complete", "quality", "note", "value"],
        "Whether every call was seen, with a counter and a sentence for each way in which the numbers fall short.",
        "Complete does not cover what happened before the attach.",
    ),
    term(
        &["unknown_frees"],
        "Frees of blocks that are in no ledger, as those from before the attach are.",
        "They are not errors, and a free of null is not one of them.",
    ),
    term(
        &["overhead"],
        "The time that the probes added to the target: their traps, at the cost that was measured at the start and more \
         where the caches were cold, and their stack walks, some of which are timed.",
        "It is an estimate, and leaves out gputrace's own CPU time.",
    ),
    term(
        &["error_percent", "sampled", "sampling"],
        "With --sampled, frequent calls are traced only in windows, and the figures of such a row are estimates. The true \
         count lies within this share of the estimate 95 times in 100.",
        "It does not cover work that no window met. A row without it is exact.",
    ),
    term(
        &["n/a", "null"],
        "The value is unknown: it was refused, not traced, or could not be read.",
        "It never means zero.",
    ),
    term(
        &["table", "subject"],
        "In CSV, which part of the report a row belongs to.",
        "A column that is empty in a row is not zero.",
    ),
    term(
        &["rank"],
        "The process's rank in a parallel job, from the launcher's environment.",
        "It is not a device number.",
    ),
    term(
        &["machine", "host", "hostname"],
        "The machine on which the process was traced.",
        "It is not the name that a container gives itself.",
    ),
    term(
        &["parent", "namespace_pid", "host_pid"],
        "The process that forked it, and its own id inside its container or on the host. In the task tree, parent \
         is the node above.",
        "Two processes in different containers can have the same inner id.",
    ),
    term(
        &["gap"],
        "The time from a child's fork until its probes were live.",
        "Calls made in it were not seen. For the time between CUDA calls, see gaps.",
    ),
    term(
        &["worker", "earlier_workers"],
        "A fork of a process that had used CUDA, such as a data loader's, and how many of them had its row before. It \
         cannot use CUDA, so it is sampled but not probed.",
        "The counters of a row are those of all its workers, not only of the latest PID.",
    ),
    term(
        &["from_start", "entry_only"],
        "Whether the process's CUDA calls were seen from the first, and whether it had no return probes.",
        "Without return probes, its latency, errors and memory are unknown, not zero.",
    ),
    term(
        &["dumped"],
        "Whether the process was only read by `gputrace dump`.",
        "Its calls and allocations are unknown.",
    ),
    term(&["change"], "The later run's figure less the earlier one's.", "It is not corrected for the runs' lengths."),
];
