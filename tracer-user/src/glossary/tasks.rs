//! Regions, the task tree, waits and marks.

use super::{Term, term};

pub const TERMS: &[Term] = &[
    term(
        &["region"],
        "An NVTX range or mark, or a function named with --region.",
        "Its time is the host's: the GPU work that it queued may run later.",
    ),
    term(
        &["task", "node", "path", "depth"],
        "A place in the tree of threads, regions, runtime calls and the driver calls inside them.",
        "It is not a call stack: functions that are not traced are not in it.",
    ),
    term(
        &["inclusive", "exclusive"],
        "A task's time on the host with what is inside it, and without.",
        "Exclusive time is not CPU time: the thread may have been asleep.",
    ),
    term(
        &["stddev", "deviation"],
        "The standard deviation of the times of those that ended.",
        "It is not a bound, and says little about a long tail; see p99.",
    ),
    term(
        &["open", "in flight", "cut"],
        "Calls or passes that had not ended when the trace did, and those whose end was not seen.",
        "Open does not mean hung; see age.",
    ),
    term(
        &["state", "running"],
        "Whether the thread of a call in flight was running or ready to, or else asleep.",
        "Running is not progress: a wait that spins is running.",
    ),
    term(
        &["on CPU", "asleep", "preempted", "awake"],
        "How a synchronising call spent its time: on a CPU, asleep, or waiting for a CPU. Awake is the first and \
         the last together, and is high when it spins.",
        "Time on the CPU here is not work.",
    ),
    term(
        &["partial"],
        "Some passes of the region found no room, or lay too deep, so its count and its times are lower bounds.",
        "It does not mean that events were lost.",
    ),
    term(
        &["polling"],
        "The function, such as cudaEventQuery, only asks whether work has finished. A run of such calls is a wait.",
        "How its time is split is not measured, but estimated from the pauses between the calls.",
    ),
    term(
        &["mark", "marks", "grew", "growth"],
        "A moment that was marked with a key or SIGUSR1, and how much a site's live bytes rose since the mark \
         before.",
        "Growth between two marks is not a leak unless it recurs.",
    ),
];
