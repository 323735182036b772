//! A folder for each subject that gputrace reports on.
//!
//! | File | Holds | Stage |
//! |---|---|---|
//! | `saved` | What a capture keeps | `model` |
//! | `fold` | How events become that | `model` |
//! | `rows` | What a report derives from it, which is also the JSON | `report` |
//! | `findings` | What stands out in those rows | `report` |
//! | `tables` | The columns that every view shows | `report` |

pub mod calls;
pub mod census;
pub mod collectives;
pub mod communicators;
pub mod copies;
pub mod devices;
pub mod failures;
pub mod faults;
pub mod gaps;
pub mod gpu_timing;
pub mod handles;
pub mod hidden_waits;
pub mod kernels;
pub mod memory;
pub mod pools;
pub mod processes;
pub mod profile;
pub mod regions;
pub mod sampling;
pub mod steps;
pub mod tensors;
pub mod threads;

use crate::report::{FINDINGS, tables::AnyTable};

/// Every table. Within a tab, each view shows them in this order.
pub static TABLES: &[&dyn AnyTable] = &[
    &FINDINGS,
    &calls::tables::CALLS,
    &calls::tables::IN_FLIGHT,
    &calls::tables::WAITS,
    &hidden_waits::tables::HIDDEN_WAITS,
    &calls::tables::SLOW_CALLS,
    &calls::tables::CALL_STACKS,
    &tensors::tables::GPU_MEMORY,
    &tensors::tables::TENSORS,
    &tensors::tables::ALLOCATORS,
    &census::tables::TENSORS,
    &census::tables::DEVICES,
    &census::tables::OBJECTS,
    &memory::tables::TOTALS,
    &memory::tables::LEAKS,
    &memory::tables::CLASSES,
    &memory::tables::SUPPRESSED,
    &regions::tables::GROWTH,
    &memory::tables::PEAK,
    &memory::tables::CHURN,
    &memory::tables::LEDGERS,
    &devices::tables::BALANCES,
    &failures::tables::OUT_OF_MEMORY,
    &failures::tables::BAD_FREES,
    &pools::tables::POOLS,
    &pools::tables::VIRTUAL,
    &handles::tables::HANDLES,
    &handles::tables::SUPPRESSED,
    &faults::tables::PAGE_FAULTS,
    &kernels::tables::KERNELS,
    &kernels::tables::RESOURCES,
    &kernels::tables::UNNAMED,
    &copies::tables::TRANSFERS,
    &copies::tables::DIRECTIONS,
    &copies::tables::SIZES,
    &kernels::tables::GRAPHS,
    &gpu_timing::tables::GPU_TIME,
    &gpu_timing::tables::DELAYS,
    &communicators::tables::COMMUNICATORS,
    &threads::tables::THREADS,
    &regions::tables::TASKS,
    &regions::tables::REGIONS,
    &regions::tables::REGION_MEMORY,
    &steps::tables::STEPS,
    &steps::tables::HISTOGRAM,
    &steps::tables::SLOWEST,
    &gaps::tables::GAPS,
    &gaps::tables::LONGEST,
    &profile::tables::PROFILE,
    &collectives::tables::COLLECTIVES,
    &collectives::tables::ARRIVALS,
    &devices::tables::GPUS,
    &devices::tables::READINGS,
    &devices::tables::CUDA_DEVICES,
    &processes::tables::PROCESSES,
    &processes::tables::RANKS,
    &processes::tables::COUNTERS,
    &processes::tables::STATUS_LINES,
    &faults::tables::THREAD_COUNTS,
    &calls::tables::LAST_CALLS,
];
