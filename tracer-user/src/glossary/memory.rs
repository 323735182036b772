//! Ledgers, leaks and churn.

use super::{Term, term};

pub const TERMS: &[Term] = &[
    term(
        &["space", "heap", "managed"],
        "The kind of memory: device, managed, pinned, PyTorch's tensors, or with --host the heap and anonymous mappings.",
        "Managed memory is not counted as device memory, wherever its pages are.",
    ),
    term(
        &["allocs", "frees", "bytes_allocated", "bytes_freed", "allocated", "freed"],
        "The allocations and frees that succeeded while gputrace watched, and their bytes.",
        "They are not what is held now; see live.",
    ),
    term(
        &[
            "live",
            "live_blocks",
            "blocks",
            "held",
            "still held",
            "outstanding",
            "device held",
            "managed held",
            "pinned held",
            "heap held",
            "mapped held",
        ],
        "What was allocated while gputrace watched, and has not been freed.",
        "It is not NVML's figure, which also has the context, code and blocks from before the attach.",
    ),
    term(
        &["peak", "space_peak"],
        "The most that was live at one moment.",
        "The peaks of several rows do not add up, since they need not coincide.",
    ),
    term(
        &["released", "released_by"],
        "Never freed by the program, but gone with a device reset, a destroyed context or an exec.",
        "It is no longer held, and is not part of live.",
    ),
    term(
        &["leak", "leaks"],
        "Blocks that had not been freed when the trace ended, grouped by the stack that allocated them.",
        "They are not all bugs: weights and caches are here too. See trend and class.",
    ),
    term(
        &["allocated at", "stack", "place", "stack_end", "site", "from", "most from", "called at", "called from"],
        "The calls that led there, innermost first. A row is named after its place, the first frame of the program's own, \
         and stack_end says why a stack is not whole.",
        "For memory it shows who allocated, not who keeps the pointer.",
    ),
    term(
        &["allocator"],
        "The function that allocated the block.",
        "It is not the pool or library that called that function; see pool and owner.",
    ),
    term(
        &["owner", "entry_point"],
        "Whose code allocated: the application or a library, with the function through which that library was \
         entered.",
        "It is not whose fault a leak is: the application may have failed to call the library's clean-up.",
    ),
    term(
        &["unverified"],
        "A scan found a pointer to these device, managed or pinned blocks, but it may be the driver's own record of them.",
        "They may be lost although they are called reachable, so they pass no gate.",
    ),
    term(
        &["class", "definite", "indirect", "possible", "reachable", "unscanned", "uncertain"],
        "What --scan found. Definite: no pointer leads to the block. Indirect: only lost blocks do. Possible: only \
         pointers into its middle. Reachable: pointers to its start. Unscanned: no scan has looked. Uncertain: its \
         free may have been missed.",
        "Reachable does not mean needed: a list that only grows is reachable.",
    ),
    term(
        &["trend", "growing", "steady", "shrinking"],
        "Where a site's live bytes are heading. Growing means that their floor has kept rising for 2 s or more, by more than it has ever fallen or evenly throughout.",
        "Growing is not proof of a leak, since a cache grows until it is full.",
    ),
    term(
        &["floor"],
        "The least that a site held within each stretch of time. A trend follows this, so that temporaries do not count. \
         In the benchmarks, the floor is the cost of empty programs on the same probes.",
        "It is not what the site holds now, which can be far higher within a step.",
    ),
    term(
        &["age"],
        "How long ago the site's oldest live block was allocated, or a call in flight began.",
        "It does not say when a block was last used.",
    ),
    term(
        &["pool"],
        "The caching allocator that the stack passes through.",
        "The stack shows what made the pool grow, not what holds the memory now.",
    ),
    term(
        &["churn", "repeats", "repeated"],
        "Allocations of a size that the same site had just freed, with their bytes and estimated time: blocks that \
         could have been kept.",
        "They are not leaks.",
    ),
    term(
        &["sizes", "lifetimes", "usual size", "usual lifetime"],
        "How many fell in each range of size, or of time from allocation to free. Each range is twice the one \
         before.",
        "Lifetimes leave out blocks that are still live.",
    ),
    term(
        &["share", "of the peak"],
        "The row's part of the whole that its table is about.",
        "It is not a share of the GPU's time or capacity.",
    ),
    term(
        &["suppressed", "rule", "source", "rows"],
        "Leaks that a suppression rule folded away, with the rule, where it is written, and how many rows it \
         matched.",
        "They are not gone from the capture, nor from the memory totals.",
    ),
    term(
        &["scan", "pause", "bytes_read", "skipped", "failure"],
        "A search of the paused process for pointers to its blocks: how long it was paused, what was and was not \
         read, and why it gave no verdict.",
        "It does not read device memory, so a pointer that is kept only there is not seen.",
    ),
    term(
        &["origin", "release threshold", "may keep", "destroyed"],
        "Of a stream-ordered pool: whether it is a device's default or was created, how much freed memory it may \
         keep from the driver, and whether it is gone. Of a site of handles, destroyed is how many the program destroyed.",
        "What the pool keeps is not in the ledger, though it is in NVML's figure.",
    ),
    term(
        &["reserved", "mapped", "mappings"],
        "Of the virtual memory calls: the addresses that are set aside, and those that have memory behind them. Of \
         PyTorch's allocator, reserved is the device memory that its cache holds, in tensors or free.",
        "A reservation of addresses takes no memory, and a block that is mapped twice counts twice here.",
    ),
    term(
        &["kept by a mapping", "kept_by_mapping"],
        "Physical memory whose handle has been released, and which lives on because it is still mapped.",
        "It is not freed until it is unmapped.",
    ),
    term(
        &["exports", "imports", "open imports", "imported"],
        "Blocks that were shared with other processes, or opened from them.",
        "Imported memory is not in this process's ledger: it is the exporter's.",
    ),
    term(
        &["requested", "asked for", "held then", "what failed"],
        "Of an allocation that ran out of memory: its size, and what the ledger held at that moment.",
        "They need not add up to the device's size: other processes, contexts and fragmentation take their part.",
    ),
    term(
        &["address", "free_kind", "first_free"],
        "Of a free that CUDA refused: the pointer, whether it was freed before and when, lay inside a block, or was \
         invalid.",
        "It freed nothing.",
    ),
];
