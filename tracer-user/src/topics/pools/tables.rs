//! The tables of stream-ordered pools, and of virtual and shared memory.

use serde_json::json;

use crate::{
    model::PoolOrigin,
    report::{
        StreamPool, VirtualMemory,
        tables::{column::*, *},
    },
    topics::memory::tables::holding,
};

const KEPT: &str = "A pool keeps freed memory, up to its release threshold. That is in no ledger, but NVML sees it.";

pub static POOLS: Table<StreamPool> = Table {
    about: About {
        key: "pools",
        title: "Stream-ordered pools",
        short_title: Some("Pools"),
        notes: |_| vec![KEPT.into()],
        ..About::DEFAULT
    },
    rows: |report| (&report.pools).into(),
    columns: &[
        (label("origin", NAME), |pool| {
            let origin = match pool.origin {
                _ if pool.destroyed => "destroyed",
                PoolOrigin::Default => "default",
                PoolOrigin::Created => "created",
                PoolOrigin::Unknown => "of unknown origin",
            };
            format!("{}, {origin}", pool.space.name()).into()
        }),
        (pid(5), |pool| pool.pid.into()),
        (id("device", 3), |pool| pool.device.into()),
        (bytes("live", 1).main(), |pool| pool.usage.live_bytes.into()),
        (count("blocks", 6), |pool| pool.usage.live_blocks.into()),
        (bytes("peak", 2), |pool| pool.usage.peak_bytes.into()),
        (count("allocs", 7), |pool| pool.usage.allocs.into()),
        (count("frees", 8), |pool| pool.usage.frees.into()),
        (bytes("may keep", 4), |pool| match pool.release_threshold {
            Some(u64::MAX) => Value::spelled("no limit", Some(f64::MAX)),
            limit => limit.into(),
        }),
    ],
    csv: Csv::Members(|pool| json!(pool)),
    related: |detail, pool, report| {
        let leaks = report.leaks.iter().filter(|leak| (leak.pid, leak.device) == (pool.pid, pool.device));
        holding(detail.fact(KEPT), leaks.filter(|leak| leak.allocator.ends_with("Async")))
            .hedged("Of any pool of this device: ")
    },
    ..Table::DEFAULT
};

pub static VIRTUAL: Table<VirtualMemory> = Table {
    about: About {
        key: "virtual_memory",
        title: "Virtual and shared memory",
        short_title: Some("Virtual"),
        caption: "adds nothing to the totals",
        ..About::DEFAULT
    },
    rows: |report| (&report.virtual_memory).into(),
    columns: &[
        (pid(NAME), |row| row.pid.into()),
        (bytes("reserved", 1).main().unless_zero(), |row| row.totals.reserved_bytes.into()),
        (bytes("mapped", 1).unless_zero(), |row| row.totals.mapped_bytes.into()),
        (count("mappings", 4).unless_zero(), |row| row.totals.mappings.into()),
        (bytes("kept by a mapping", 3).unless_zero(), |row| row.totals.kept_by_mapping_bytes.into()),
        (count("exports", 5).unless_zero(), |row| row.totals.exports.into()),
        (count("imports", 6).unless_zero(), |row| row.totals.imports.into()),
        (count("open imports", 5), |row| Value::from(row.totals.open_imports).only_if(row.totals.imports > 0)),
        (bytes("imported", 2).unless_zero(), |row| row.totals.imported_bytes.into()),
    ],
    csv: Csv::Members(|row| json!(row)),
    related: |detail, row, report| {
        let fact =
            "Physical memory counts once, in the ledger of the process that created it. Reservations never count.";
        holding(
            detail.fact(fact),
            report.leaks.iter().filter(|leak| leak.pid == row.pid && &*leak.allocator == "cuMemCreate"),
        )
    },
    ..Table::DEFAULT
};
