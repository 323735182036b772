//! Kernel launches, with a row for each kernel and launch shape.

pub mod graphs;
pub mod resources;
pub mod short_names;
pub mod totals;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Serialize;

use self::resources::{Choice, capabilities};
use crate::{
    collect::event::{KernelId, Shape, UNNAMED_KERNEL},
    model::{Launches, Merge, Occupancy, Recording},
    report::{Cubin, Stack, StackCache, is_entry_only, or_unknown, pid},
    symbols::Cut,
    target::{Pid, ProcessId},
    text,
};

/// The launches of one kernel in one shape, over all processes.
#[derive(Clone, Debug, Serialize)]
pub struct Kernel {
    pub name: Option<String>,
    /// A shorter name, if the whole one is too long for a table.
    #[serde(skip)]
    short_name: Option<String>,
    /// Launches not known to have failed.
    pub count: u64,
    pub failed: Option<u64>,
    /// How many of `count` were made by replays of graphs.
    pub replayed: u64,
    /// With `--sampled`, the error of `count` if it is an estimate.
    pub error_percent: Option<f64>,
    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    pub dynamic_shared_bytes: Option<u64>,
    /// Sorted by launches, with the most first.
    pub streams: Vec<StreamLaunches>,
    /// The architecture of the cubin that the next four come from, such as `sm_80`.
    pub architecture: Option<String>,
    pub registers: Option<u32>,
    pub static_shared_bytes: Option<u64>,
    pub stack_bytes: Option<u64>,
    pub local_bytes: Option<u64>,
    pub occupancy: Option<Occupancy>,
    /// Why those are unknown, or what they assume.
    pub resources_note: Option<Arc<str>>,
    pub cubins: Arc<[Cubin]>,
    /// Where it was first launched, if the kernel has no name.
    pub stack: Option<Arc<Stack>>,
    pub stack_end: Option<Cut>,
    pub gpu_total_ns: Option<u64>,
    /// With `--gpu-timing`, the launches that `gpu_total_ns` covers.
    pub gpu_timed: Option<u64>,
}

impl Kernel {
    pub fn name_text(&self) -> &str {
        self.name.as_deref().unwrap_or("(unknown kernel)")
    }

    /// Returns its name for a table, which differs from those of the other kernels.
    pub(crate) fn short_name(&self) -> &str {
        self.short_name.as_deref().unwrap_or(self.name_text())
    }

    /// Returns the stream, or how many there are.
    pub fn streams_text(&self) -> String {
        match &self.streams[..] {
            [] => String::new(),
            [only] => or_unknown(only.stream.clone(), |name| name),
            several => text::counted(several.len() as u64, "stream"),
        }
    }

    pub fn occupancy_text(&self) -> String {
        or_unknown(self.occupancy, |occupancy| text::percent(occupancy.percent))
    }

    /// Returns the grid and the block, each such as `196` or `32×8`.
    pub fn shape_text(&self) -> [String; 2] {
        [self.grid, self.block].map(|extent| or_unknown(extent, extent_text))
    }
}

pub(crate) fn extent_text(extent: [u32; 3]) -> String {
    match extent {
        [x, 1, 1] => x.to_string(),
        [x, y, 1] => format!("{x}×{y}"),
        [x, y, z] => format!("{x}×{y}×{z}"),
    }
}

/// The launches of a row on one stream.
#[derive(Clone, Debug, Serialize)]
pub struct StreamLaunches {
    pub pid: Option<Pid>,
    /// `default`, `legacy`, `per-thread`, or the handle in hexadecimal.
    pub stream: Option<String>,
    pub count: u64,
}

#[derive(Default)]
struct Merged {
    launches: Launches,
    sees_failures: bool,
    kernels: BTreeSet<KernelId>,
    streams: BTreeMap<(ProcessId, Option<u64>), u64>,
}

pub(crate) fn kernels(recording: &Recording, stacks: &mut StackCache) -> Vec<Kernel> {
    let mut merged = BTreeMap::<_, Merged>::new();
    for (key, launches) in &recording.total.launches {
        let row = merged.entry((recording.tables.kernels.get(&key.kernel), key.shape)).or_default();
        row.launches.absorb(launches);
        row.sees_failures |= !is_entry_only(recording, key.process);
        row.kernels.insert(key.kernel);
        row.streams.entry((key.process, key.stream)).or_default().absorb(&launches.count);
    }
    let short_names = short_names::of(merged.keys().filter_map(|(name, _)| name.map(String::as_str)));
    let mut choices = BTreeMap::new();
    let facts = |kernel: &KernelId| recording.tables.kernel_facts.get(kernel);
    let rows = merged.into_iter().map(|((name, shape), row)| {
        let is_unnamed = name.is_some_and(|name| name.starts_with(UNNAMED_KERNEL));
        let stack = row.kernels.iter().filter(|_| is_unnamed).find_map(|kernel| facts(kernel)?.stack);
        let stack = stacks.of(recording, stack);
        let choice = choices.entry(row.kernels).or_insert_with_key(|kernels| {
            let gpus = capabilities(recording, row.streams.keys().map(|(process, _)| *process));
            Choice::new(kernels.iter().map(|kernel| facts(kernel)?.code.as_ref()), &gpus)
        });
        let uses = choice.chosen.map(|(uses, _)| uses);
        Kernel {
            name: name.cloned(),
            short_name: name.and_then(|name| short_names.get(&**name)).cloned(),
            count: row.launches.count,
            failed: row.sees_failures.then_some(row.launches.failed),
            replayed: row.launches.replayed,
            error_percent: None,
            grid: shape.map(|shape| shape.grid),
            block: shape.map(|shape| shape.block),
            dynamic_shared_bytes: shape
                .map(|shape| shape.dynamic_shared_bytes)
                .filter(|it| *it != Shape::UNKNOWN_BYTES),
            streams: streams(recording, row.streams),
            architecture: uses.map(|uses| uses.architecture.to_string()),
            registers: uses.map(|uses| uses.registers),
            static_shared_bytes: uses.map(|uses| uses.shared_bytes),
            stack_bytes: uses.and_then(|uses| uses.stack_bytes),
            local_bytes: uses.map(|uses| uses.local_bytes),
            occupancy: choice.occupancy(shape),
            resources_note: choice.note.clone(),
            cubins: choice.cubins.clone(),
            stack_end: stack.as_ref().and_then(|stack| stack.cut),
            stack,
            gpu_total_ns: None,
            gpu_timed: None,
        }
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|kernel| Reverse((kernel.count, kernel.failed)));
    rows
}

fn streams(recording: &Recording, counts: BTreeMap<(ProcessId, Option<u64>), u64>) -> Vec<StreamLaunches> {
    let name = |stream| match stream {
        0 => "default".into(),
        1 => "legacy".into(),
        2 => "per-thread".into(),
        handle => format!("{handle:#x}"),
    };
    let rows = counts.into_iter().filter(|(_, count)| *count != 0).map(|((process, stream), count)| StreamLaunches {
        pid: pid(recording, process),
        stream: stream.map(name),
        count,
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|row| Reverse(row.count));
    rows
}
