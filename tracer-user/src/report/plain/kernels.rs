//! Kernels with their shapes and resources, those without a name, and graphs.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    io,
};

use super::{Page, SEE_JSON, nonzero};
use crate::{
    report::{Kernel, or_unknown, table},
    text::{bytes, count, counted},
};

const KERNELS: usize = 40;
/// Shapes that are shown of one kernel.
const SHAPES: usize = 5;
const UNNAMED: usize = 10;
const GRAPHS: usize = 20;

/// The rows of each kernel, one for each shape. The kernel with the most launches in all comes first.
fn by_name(rows: &[Kernel]) -> Vec<Vec<&Kernel>> {
    let mut kernels = BTreeMap::<_, Vec<_>>::new();
    rows.iter().for_each(|row| kernels.entry(&row.name).or_default().push(row));
    let mut kernels: Vec<_> = kernels.into_values().collect();
    kernels.sort_by_cached_key(|shapes| Reverse(total(shapes, |row| row.count)));
    kernels
}

fn total(shapes: &[&Kernel], of: impl Fn(&Kernel) -> u64) -> u64 {
    shapes.iter().map(|row| of(row)).fold(0, u64::saturating_add)
}

/// The cells for some shapes of a kernel together.
fn launches(name: String, shapes: &[&Kernel]) -> [String; 8] {
    let failed = shapes.iter().any(|row| row.failed.is_some()).then(|| total(shapes, |row| row.failed.unwrap_or(0)));
    let (all, replayed) = (count(total(shapes, |row| row.count)), nonzero(total(shapes, |row| row.replayed), count));
    let ([grid, block], shared, stream) = match shapes {
        [only] => (only.shape_text(), or_unknown(only.dynamic_shared_bytes, bytes), only.streams_text()),
        _ => Default::default(),
    };
    [name, all, replayed, or_unknown(failed, count), grid, block, shared, stream]
}

impl Page<'_> {
    pub(super) fn kernels(&mut self) -> io::Result<()> {
        let kernels = by_name(&self.report.kernels);
        if kernels.is_empty() && !self.report.run.no_launches {
            return Ok(());
        }
        self.heading("Kernels")?;
        if kernels.is_empty() {
            return self.line("  Unknown: launches were not probed (--no-launches).");
        }
        let mut rows = Vec::new();
        for shapes in kernels.iter().take(KERNELS) {
            rows.push(launches(shapes[0].short_name().into(), shapes));
            if shapes.len() > 1 {
                let (shown, others) = shapes.split_at(SHAPES.min(shapes.len()));
                rows.extend(shown.iter().map(|shape| launches("  in this shape".into(), &[shape])));
                let label = format!("  in {}", counted(others.len() as u64, "other shape"));
                rows.extend((!others.is_empty()).then(|| launches(label, others)));
            }
        }
        let headings = ["<kernel", "launches", "in graphs", "failed", "grid", "block", "shared", "stream"];
        table::write(self.out, headings, rows)?;
        self.more(kernels.len(), KERNELS, SEE_JSON)
    }

    pub(super) fn kernel_resources(&mut self) -> io::Result<()> {
        let mut seen = BTreeSet::new();
        let listed = self.report.kernels.iter().take(KERNELS);
        let kernels: Vec<_> = listed.filter(|it| seen.insert((&it.name, it.block, it.dynamic_shared_bytes))).collect();
        if kernels.iter().any(|kernel| kernel.registers.is_some()) {
            self.heading("Kernel resources (from the cubins; occupancy is theoretical, not measured)")?;
            let rows = kernels.iter().filter_map(|kernel| {
                let [shared, stack, local] = [kernel.static_shared_bytes, kernel.stack_bytes, kernel.local_bytes]
                    .map(|size| or_unknown(size, bytes));
                let limit = or_unknown(kernel.occupancy, |occupancy| occupancy.limited_by.name().into());
                let (registers, [_, block]) = (kernel.registers?.to_string(), kernel.shape_text());
                let (cubin, name) = (kernel.architecture.clone()?, kernel.short_name().into());
                Some([cubin, registers, shared, stack, local, block, kernel.occupancy_text(), limit, name])
            });
            let headings =
                ["<cubin", "registers", "static shared", "stack", "local", "block", "occupancy", "<limit", "<kernel"];
            table::write(self.out, headings, rows)?;
        }
        let mut notes = BTreeMap::<_, BTreeSet<_>>::new();
        for kernel in kernels {
            kernel.resources_note.iter().for_each(|note| _ = notes.entry(note).or_default().insert(&kernel.name));
        }
        notes.into_iter().try_for_each(|(note, names)| {
            self.paragraph("  ", &format!("{}: {note}", counted(names.len() as u64, "kernel")))
        })
    }

    pub(super) fn unnamed_kernels(&mut self) -> io::Result<()> {
        let mut seen = BTreeSet::new();
        let kernels: Vec<_> =
            self.report.kernels.iter().filter(|it| it.stack.is_some() && seen.insert(&it.name)).collect();
        if !kernels.is_empty() {
            self.heading("Kernels without a name, and where each was first seen launched")?;
        }
        for kernel in kernels.iter().take(UNNAMED) {
            self.line(&format!("  {}", kernel.name_text()))?;
            self.stack(kernel.stack.as_deref())?;
        }
        self.more(kernels.len(), UNNAMED, SEE_JSON)
    }

    pub(super) fn graphs(&mut self) -> io::Result<()> {
        let (graphs, captures) = (&self.report.graphs, &self.report.stream_captures);
        if graphs.is_empty() && captures.is_empty() {
            return Ok(());
        }
        self.heading("Graphs (the work of all replays, which the tables of kernels, copies and memory include)")?;
        let rows = graphs.iter().take(GRAPHS).map(|graph| {
            let at_least = if graph.unknown_replays == 0 { "" } else { "≥" };
            let [kernels, copies, memsets, allocs, frees] =
                [graph.kernels, graph.copies, graph.memsets, graph.allocs, graph.frees]
                    .map(|total| or_unknown(total, |total| format!("{at_least}{}", count(total))));
            let pid = or_unknown(graph.pid, |pid| pid.to_string());
            let number = graph.graph.map_or("others".into(), |number| number.to_string());
            let (failed, unknown) = (or_unknown(graph.failed, count), nonzero(graph.unknown_replays, count));
            [pid, number, count(graph.replays), failed, unknown, kernels, copies, memsets, allocs, frees]
        });
        if graphs.is_empty() {
            self.line("  No graph was launched.")?;
        } else {
            let headings =
                ["pid", "graph", "replays", "failed", "unknown", "kernels", "copies", "memsets", "allocs", "frees"];
            table::write(self.out, headings, rows)?;
        }
        self.more(graphs.len(), GRAPHS, SEE_JSON)?;
        let nodes = &captures.recorded;
        let recorded = format!(
            "{} seen. Recorded by capture or added as nodes, and not run then: {}, {}, {}, {} and {}.",
            counted(captures.count, "stream capture"),
            nodes.kernels.map_or("an unknown number of kernels".into(), |kernels| counted(kernels, "kernel")),
            counted(nodes.copies, "transfer"),
            counted(nodes.memsets, "memset"),
            counted(nodes.allocs, "allocation"),
            counted(nodes.frees, "free"),
        );
        self.paragraph("  ", &recorded)
    }
}
