//! The terms of gaps, collectives, profiles and page faults that no table's column explains.

use super::{Term, term};

pub const TERMS: &[Term] = &[
    term(
        &["in_gap"],
        "Whether a sample lies in a gap: 3 ms or more between two CUDA calls of a thread that feeds the GPU.",
        "The GPU may still have had queued work then.",
    ),
    term(
        &["idle"],
        "What a thread waited for in a gap that is no stall: input, a timer of its own, or other ranks.",
        "A wait for a data loader is never idle.",
    ),
    term(
        &["blocker", "blocker_pid", "blocker_tid", "blocker_cause"],
        "The thread that held the GIL or ended a wait, what it was doing meanwhile, and for how long it was seen to.",
        "A thread that only passed something along is skipped.",
    ),
    term(
        &["operation"],
        "What the program did that made it wait for the GPU, such as .item().",
        "A wait in which a busy GPU only catches up costs nothing.",
    ),
    term(&["hash"], "What NCCL tells a communicator by, in every rank.", "It differs from run to run."),
    term(
        &["clock_error"],
        "How far the clocks of different machines may be apart, by their kernels' own bounds.",
        "It is unknown, not 0, if a clock is not synchronised.",
    ),
    term(&["tid"], "A thread's id, as gputrace's own PID namespace has it.", "A row of several threads has none."),
    term(
        &["allocations"],
        "How many allocations from CUDA some steps made.",
        "Tensors from PyTorch's cache do not count.",
    ),
    term(
        &["access", "instruction", "mapping", "samples"],
        "Whether a page fault read, wrote or executed; the address of its instruction; and the mapping that it touched.",
        "Only some faults are samples, so their count is an estimate.",
    ),
];
