//! Pools, virtual memory, and the allocations and frees that failed.

use super::{Detail, Table, Value, key_of, memory::holding, stack_key};
use crate::{
    model::PoolOrigin,
    report::{BadFree, Diagnosis, Failures, Holder, OutOfMemory, Report, StreamPool, VirtualMemory, json_name},
    text::{bytes, counted},
    tui::style::{ALERT, DIM},
};

pub static POOLS: Table<StreamPool> = Table {
    caption: "stream-ordered",
    rows: |view| &view.report.pools,
    why_empty: |_| "No pool.".into(),
    columns: &[
        ("origin", 0, |pool| Value::text(pool_text(pool))),
        ("pid", 5, |pool| Value::id(pool.pid.map(|pid| pid.0))),
        ("device", 3, |pool| Value::id(pool.device)),
        ("live", 1, |pool| Value::Bytes(Some(pool.usage.live_bytes))),
        ("blocks", 6, |pool| Value::Count(Some(pool.usage.live_blocks))),
        ("peak", 2, |pool| Value::Bytes(Some(pool.usage.peak_bytes))),
        ("allocs", 7, |pool| Value::Count(Some(pool.usage.allocs))),
        ("may keep", 4, |pool| match pool.release_threshold {
            Some(u64::MAX) => Value::worded(Some(f64::MAX), "no limit"),
            limit => Value::Bytes(limit),
        }),
    ],
    main: "live",
    key: |pool| key_of((pool.pid, pool.device, pool_text(pool))),
    depth: None,
    stack: |_| None,
    detail: |pool, view| {
        let detail = Detail::new(pool_text(pool))
            .fact("A pool keeps freed memory, up to its release threshold. That is in no ledger, but NVML sees it.")
            .facts(["The stacks are those of all the pools of its process and device.".into()], DIM);
        let leaks = view.report.leaks.iter().filter(|leak| (leak.pid, leak.device) == (pool.pid, pool.device));
        holding(detail, leaks.filter(|leak| leak.allocator.ends_with("Async")))
    },
};

fn pool_text(pool: &StreamPool) -> String {
    let origin = match pool.origin {
        _ if pool.destroyed => "destroyed",
        PoolOrigin::Default => "default",
        PoolOrigin::Created => "created",
        PoolOrigin::Unknown => "of unknown origin",
    };
    format!("{}, {origin}", pool.space.name())
}

pub static VIRTUAL: Table<VirtualMemory> = Table {
    caption: "in no total",
    rows: |view| &view.report.virtual_memory,
    why_empty: |_| "No virtual or shared memory.".into(),
    columns: &[
        ("pid", 0, |row| Value::id(row.pid.map(|pid| pid.0))),
        ("reserved", 1, |row| Value::Bytes(Some(row.totals.reserved_bytes))),
        ("mapped bytes", 1, |row| Value::Bytes(Some(row.totals.mapped_bytes))),
        ("mappings", 4, |row| Value::Count(Some(row.totals.mappings))),
        ("kept by a mapping", 3, |row| Value::Bytes(Some(row.totals.kept_by_mapping_bytes))),
        ("exports", 5, |row| Value::Count(Some(row.totals.exports))),
        ("open imports", 5, |row| Value::Count(Some(row.totals.open_imports))),
        ("imported", 2, |row| Value::Bytes(Some(row.totals.imported_bytes))),
    ],
    main: "reserved",
    key: |row| key_of(row.pid),
    depth: None,
    stack: |_| None,
    detail: |row, view| {
        let detail = Detail::new("Virtual and shared memory").fact(
            "Physical memory counts once, in the ledger of the process that created it. Reservations never count.",
        );
        holding(
            detail,
            view.report.leaks.iter().filter(|leak| leak.pid == row.pid && &*leak.allocator == "cuMemCreate"),
        )
    },
};

pub enum Failure {
    OutOfMemory(OutOfMemory),
    BadFree(BadFree),
}

impl Failure {
    pub fn all(report: &Report) -> Vec<Self> {
        let allocations = report.out_of_memory.iter().cloned().map(Self::OutOfMemory);
        allocations.chain(report.bad_frees.iter().cloned().map(Self::BadFree)).collect()
    }

    fn calls(&self) -> &Failures {
        match self {
            Self::OutOfMemory(OutOfMemory { failures, .. }) | Self::BadFree(BadFree { failures, .. }) => failures,
        }
    }

    fn diagnosis(&self) -> Option<&Diagnosis> {
        match self {
            Self::OutOfMemory(failure) => failure.diagnosis.as_ref(),
            Self::BadFree(_) => None,
        }
    }

    fn headline(&self) -> String {
        match self {
            Self::OutOfMemory(failure) => failure.headline(),
            Self::BadFree(failure) => failure.headline(),
        }
    }
}

pub static FAILURES: Table<Failure> =
    Table {
        caption: "out of memory, bad frees",
        rows: |view| &view.failures,
        why_empty: |_| "No allocation or free has failed.".into(),
        columns: &[
            ("what failed", 0, |failure| Value::text(failure.headline())),
            ("cause", 1, |failure| {
                failure.diagnosis().map_or(Value::Blank, |it| Value::Text(json_name(&it.cause).into(), ALERT))
            }),
            ("count", 1, |failure| Value::Count(Some(failure.calls().count))),
        ],
        main: "count",
        key: |failure| {
            let calls = failure.calls();
            key_of((calls.pid, &calls.name, calls.first_ns, stack_key(calls.stack.as_ref())))
        },
        depth: None,
        stack: |failure| failure.calls().stack.as_deref(),
        detail: |failure, _| {
            let calls = failure.calls();
            let subject = if failure.diagnosis().is_some() { "request" } else { &calls.name };
            let detail = Detail::new(&*calls.name)
                .facts(failure.diagnosis().map(Diagnosis::text), ALERT)
                .fact(failure.headline())
                .facts([calls.when_text()], DIM)
                .stack(calls.stack.as_ref(), calls.pid, format!("The {subject} that failed"))
                .stack(failure.diagnosis().and_then(|it| it.culprit_stack.as_ref()), calls.pid, "The culprit")
                .or_else("No stack was recorded.");
            match failure {
                Failure::OutOfMemory(OutOfMemory { holders, .. }) => {
                    let held = |holder: &Holder| {
                        format!("Held then: {} in {}", bytes(holder.bytes), counted(holder.blocks, "block"))
                    };
                    detail
                        .facts(
                            holders.iter().map(|holder| format!("{} by {}", held(holder), holder.origin.place_text())),
                            DIM,
                        )
                        .stacks(holders, |holder| (holder.origin.stack.as_ref(), holder.origin.pid), held)
                }
                Failure::BadFree(free) => detail
                    .stack(free.first_free_stack.as_ref(), calls.pid, "The first free")
                    .stack(free.block.as_ref().and_then(|block| block.stack.as_ref()), calls.pid, "The allocation"),
            }
        },
    };
