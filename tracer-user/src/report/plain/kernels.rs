//! What kernels use, those without a name, and graphs.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use super::{Page, SEE_JSON, calls::KERNELS, nonzero};
use crate::{
    report::{or_unknown, table},
    text::{bytes, count, counted},
};

const UNNAMED: usize = 10;
const GRAPHS: usize = 20;

impl Page<'_> {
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
                let (cubin, name) = (kernel.architecture.clone()?, kernel.name_text().into());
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
