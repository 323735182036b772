//! The totals of each region: its time, its calls, and the memory that was allocated in it.

use std::{cmp::Reverse, sync::Arc};

use serde_json::json;

use crate::{
    probes::api::Space,
    report::{
        Region, RegionMemory, Report, TaskKind,
        tables::{column::*, *},
    },
    text,
};

pub const IN_REGION: &str = "Time on the host from the start of a pass to its end, of the passes that ended. The GPU work \
                             that a pass queued may run later.";

pub static REGIONS: Table<Region> = Table {
    about: About {
        key: "regions",
        title: "Regions",
        caption: "each with the regions inside it",
        tab: Tab::Tasks,
        needs_every_site: true,
        presence: |_, medium| Presence::always_if(medium == Medium::Ui),
        why_empty: |_| "No region. They come from NVTX ranges, and from --region FUNCTION.".into(),
        summary_rows: 20,
        ..About::DEFAULT
    },
    rows: |report| (&report.regions).into(),
    columns: &[
        (code("region", NAME), |region| (&region.name).into()),
        (label("kind", 8).means("Whether it is an NVTX range or mark, or a function that --region names."), |region| {
            region.kind.name().into()
        }),
        (count("count", 3).means("The passes that ended. After ≥, some found no room and are missing."), |region| {
            let sign = if region.partial { "≥" } else { "" };
            Value::spelled(format!("{sign}{}", text::count(region.count)), Some(region.count as f64))
        }),
        (count("open", 7).unless_zero(), |region| region.open.into()),
        (time("total", 1).main().means(IN_REGION), |region| timed(region, region.total_ns)),
        (time("mean", 6).means(IN_REGION), |region| timed(region, region.durations.mean_ns)),
        (time("max", 8).means(IN_REGION), |region| timed(region, region.durations.max_ns)),
        (count("CUDA calls", 5), |region| timed(region, Some(region.calls))),
        (time("in CUDA", 8), |region| timed(region, region.calls_ns)),
        (bytes("device held", 2), |region| held(region, Space::Device)),
        (bytes("tensors held", 2), |region| held(region, Space::Tensor)),
        (bytes("managed held", 4), |region| held(region, Space::Managed)),
        (bytes("pinned held", 4), |region| held(region, Space::Pinned)),
        (bytes("heap held", 4), |region| held(region, Space::Heap)),
        (bytes("mapped held", 9), |region| held(region, Space::Mapped)),
    ],
    csv: Csv::Members(|region| json!(region)),
    related: |detail, region, report| {
        let spaces = used_spaces(region).map(|(space, memory)| {
            let [allocated, freed] = [memory.bytes_allocated, memory.bytes_freed].map(text::bytes);
            format!("{} memory: {allocated} allocated, {freed} freed", space.name())
        });
        allocated_in(detail.facts(spaces, Tone::Plain), &region.name, report)
    },
    // The summary has those that `--region` asked for.
    is_in_summary: |region| region.kind == TaskKind::Function,
    ..Table::DEFAULT
};

/// A mark takes no time, and has no calls.
fn timed<'a>(region: &Region, figure: Option<u64>) -> Value<'a> {
    Value::from(figure).only_if(region.kind != TaskKind::Mark)
}

fn used_spaces(region: &Region) -> impl Iterator<Item = (Space, RegionMemory)> {
    region.spaces().filter(|(_, memory)| memory.allocs > 0)
}

fn held<'a>(region: &Region, space: Space) -> Value<'a> {
    Value::or_blank(used_spaces(region).find(|(own, _)| *own == space).map(|(_, memory)| memory.live_bytes))
}

/// Adds the stacks that allocated in a region, with what they still hold.
pub fn allocated_in(detail: Detail, region: &str, report: &Report) -> Detail {
    Detail { why_no_stack: "No stack allocated in it.", ..detail }.stacks(
        report.region_holders.get(region).into_iter().flatten().filter(|holder| !report.is_segment(&holder.origin)),
        |holder| (holder.origin.stack.as_ref(), holder.origin.pid),
        |holder| format!("Still holds {} of {} memory", text::bytes(holder.bytes), holder.origin.space.name()),
    )
}

#[derive(Clone)]
pub struct MemoryRow {
    region: Arc<str>,
    kind: TaskKind,
    space: Space,
    memory: RegionMemory,
}

pub static REGION_MEMORY: Table<MemoryRow> = Table {
    about: About {
        key: "region_memory",
        title: "Memory allocated in regions",
        tab: Tab::Tasks,
        presence: |_, medium| Presence::only_if(medium != Medium::Ui),
        ..About::DEFAULT
    },
    rows: |report| {
        let mut rows = memory_rows(report);
        rows.sort_by_key(|row| Reverse((row.memory.live_bytes, row.memory.bytes_allocated)));
        rows.into()
    },
    columns: &[
        (code("region", NAME), |row| (&row.region).into()),
        (label("space", 1), |row| row.space.name().into()),
        (count("allocs", 3), |row| row.memory.allocs.into()),
        (bytes("allocated", 2), |row| row.memory.bytes_allocated.into()),
        (bytes("freed", 3), |row| row.memory.bytes_freed.into()),
        (bytes("released", 4).unless_zero(), |row| row.memory.released_bytes.into()),
        (bytes("still held", 1), |row| row.memory.live_bytes.into()),
    ],
    csv: Csv::Rows(|report, sheet| {
        memory_rows(report).into_iter().try_for_each(|MemoryRow { region, kind, space, memory }| {
            let table = if space == Space::Tensor { "region_tensors" } else { "region_memory" };
            sheet.row(table, memory, json!({"name": region, "kind": kind, "space": space}))
        })
    }),
    ..Table::DEFAULT
};

fn memory_rows(report: &Report) -> Vec<MemoryRow> {
    let rows = report.regions.iter().flat_map(|region| {
        used_spaces(region).map(|(space, memory)| MemoryRow {
            region: region.name.clone(),
            kind: region.kind,
            space,
            memory,
        })
    });
    rows.collect()
}
