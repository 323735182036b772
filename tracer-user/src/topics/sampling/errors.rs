//! Gives each estimated row of a report its error, and says how the run was sampled.

use std::collections::BTreeMap;

use super::{
    rows::{Sampling, error_text},
    saved::{self, Counted, Estimate},
};
use crate::{
    model::{Function, Merge, Recording},
    probes::api::{Layer, Space},
    report::{Report, Task, TaskKind},
    text,
};

/// The estimates of all processes together.
struct Errors(saved::Sampling);

impl Errors {
    fn of(recording: &Recording) -> Option<Self> {
        let mut all = saved::Sampling::default();
        recording.total.sampling.values().for_each(|own| all.absorb(own));
        (all.rest_ns != 0).then_some(Self(all))
    }

    /// Returns the error of a row that counts `count` of the `total` that an estimate is part of.
    fn percent(&self, estimate: Option<&Estimate>, count: u64, total: u64) -> Option<f64> {
        let estimate = estimate.filter(|it| it.added != 0 || it.variance > 0.0)?;
        // This is a little above Student's t for 95%, whatever the number of windows.
        let deviations = 2.0 + 4.0 / self.0.windows.max(1) as f64;
        let (count, total) = (count.max(1) as f64, total.max(1) as f64);
        // A row that is a small part of it has been met by chance, a few times.
        let weight = estimate.added as f64 / estimate.seen.max(1) as f64;
        let variance = estimate.variance.max(0.0) / total.powi(2) + weight / count * (1.0 - count / total).max(0.0);
        // A window is added a whole number of times, and cuts a call or two off at its ends.
        let rounding = (estimate.seen as f64 / self.0.windows.max(1) as f64 + weight) / total;
        Some((1000.0 * (deviations * variance.sqrt() + estimate.slack as f64 / total + rounding)).ceil() / 10.0)
    }

    fn of_counted(&self, counted: &Counted, count: u64, total: u64) -> Option<f64> {
        self.percent(self.0.estimates.get(counted), count, total)
    }

    /// Returns the error of a row that may have bytes too. One large copy makes those far less certain than the count.
    fn of_sized(&self, counted: Counted, count: u64, total: u64) -> Option<f64> {
        let of_count = self.of_counted(&counted, count, total)?;
        let bytes = self.0.estimates.get(&Counted::Bytes(Box::new(counted)));
        let of_bytes = bytes.map(|it| it.seen.saturating_add(it.added)).and_then(|all| self.percent(bytes, all, all));
        Some(of_count.max(of_bytes.unwrap_or(0.0)))
    }
}

/// Marks the rows that every report has, and adds the note that each export carries.
pub(crate) fn mark(recording: &Recording, report: &mut Report) {
    let Some(errors) = Errors::of(recording) else { return };
    for call in &mut report.calls {
        let counted = Counted::Calls(Function { name: call.name.clone(), layer: call.layer });
        call.error_percent = errors.of_sized(counted, call.count, call.count);
    }
    for row in &mut report.copies {
        row.error_percent = errors.of_sized(Counted::Copies(row.direction), row.count, row.count);
    }
    for row in &mut report.transfers {
        let total = report.copies.iter().find(|all| all.direction == row.direction).map_or(0, |all| all.count);
        row.error_percent = errors.of_sized(Counted::Copies(row.direction), row.count, total);
    }
    mark_kernels(recording, &errors, report);
    let allocators = report.tensors.as_mut().map_or(&mut [][..], |tensors| &mut tensors.allocators);
    for row in allocators.iter_mut() {
        let own = recording
            .total
            .sampling
            .get(&row.process)
            .and_then(|own| Some((own, own.estimates.get(&Counted::Tensors)?)));
        row.error_percent = own.and_then(|(own, estimate)| {
            Errors(saved::Sampling { windows: own.windows, ..Default::default() }).percent(
                Some(estimate),
                row.allocs,
                row.allocs,
            )
        });
    }
    let allocators = allocators.iter().map(|row| ("tensors", row.allocs, row.error_percent));
    let calls = report.calls.iter().map(|call| (&*call.name, call.count, call.error_percent));
    let mut estimated: Vec<_> =
        calls.chain(allocators).filter_map(|(name, count, error)| Some((count, name, error?))).collect();
    estimated.sort_by_key(|(count, ..)| std::cmp::Reverse(*count));
    let total = estimated.iter().map(|(count, ..)| *count as f64).sum::<f64>();
    let margin = estimated.iter().map(|(count, _, error)| *count as f64 * error).sum::<f64>();
    let saved::Sampling { windows, open_ns, rest_ns, .. } = errors.0;
    let traced_percent = 100.0 * open_ns as f64 / (open_ns as f64 + rest_ns as f64);
    report.quality.notes.insert(0, note(windows, traced_percent, &estimated));
    report.sampling = Some(Sampling { windows, traced_percent, error_percent: (total > 0.0).then(|| margin / total) });
    let mut tree = std::mem::take(&mut report.tree);
    mark_tasks(&errors, report, &mut tree);
    report.tree = tree;
}

fn note(windows: u64, traced_percent: f64, estimated: &[(u64, &str, f64)]) -> String {
    const NAMED: usize = 4;
    let named: Vec<_> =
        estimated.iter().take(NAMED).map(|(_, name, error)| format!("{name} {}", error_text(*error))).collect();
    let errors = if named.is_empty() { String::new() } else { format!(" ({})", named.join(", ")) };
    format!(
        "Sampled: launches, copies, memsets, polls, tensors and the heap were traced for {} of the CPU time, in {}. Their \
         counts, bytes and times are estimates{errors}, and what no window met is missing. Gaps and steps are unknown \
         meanwhile. Other calls are exact.",
        text::percent(traced_percent),
        text::counted(windows, "window"),
    )
}

fn mark_kernels(recording: &Recording, errors: &Errors, report: &mut Report) {
    let mut by_name = BTreeMap::<_, Estimate>::new();
    for (counted, estimate) in &errors.0.estimates {
        if let Counted::Launches(kernel) = counted {
            by_name.entry(recording.tables.kernels.get(kernel)).or_default().absorb(estimate);
        }
    }
    for total in &mut report.kernel_totals {
        let estimate = by_name.get(&total.name.as_ref());
        total.error_percent = errors.percent(estimate, total.count, total.count);
        for row in &total.rows {
            let kernel = &mut report.kernels[*row];
            kernel.error_percent = errors.percent(estimate, kernel.count, total.count);
        }
    }
}

/// Returns the error of some of the calls of a function.
fn of_calls(errors: &Errors, report: &Report, (name, layer): (&str, Layer), count: u64) -> Option<f64> {
    let total = report.calls.iter().find(|call| (&*call.name, call.layer) == (name, layer))?.count;
    errors.of_counted(&Counted::Calls(Function { name: name.into(), layer }), count, total)
}

fn mark_tasks(errors: &Errors, report: &Report, tasks: &mut [Task]) {
    fn inherit(task: &mut Task, error_percent: Option<f64>) {
        task.error_percent = error_percent;
        task.children.iter_mut().for_each(|child| inherit(child, error_percent));
    }
    for task in tasks {
        match task.layer.filter(|_| task.kind == TaskKind::Call) {
            Some(layer) => inherit(task, of_calls(errors, report, (&task.name, layer), task.count)),
            None => mark_tasks(errors, report, &mut task.children),
        }
    }
}

/// Marks the rows of the tables that have one for every site or stack.
pub(crate) fn mark_sites(recording: &Recording, report: &mut Report) {
    let Some(errors) = Errors::of(recording) else { return };
    let (mut stacks, mut churn) = (std::mem::take(&mut report.call_stacks), std::mem::take(&mut report.churn));
    for row in &mut stacks {
        row.error_percent = of_calls(&errors, report, (&row.name, row.layer), row.count);
    }
    for row in churn.iter_mut().filter(|row| row.origin.space == Space::Heap) {
        row.error_percent = of_calls(&errors, report, (&row.origin.allocator, Layer::Host), row.allocs);
    }
    (report.call_stacks, report.churn) = (stacks, churn);
    if let Some(tensors) = &mut report.tensors {
        for row in tensors.churn.iter_mut().chain(&mut tensors.churn_by_stack) {
            row.error_percent = errors.of_counted(&Counted::Tensors, row.allocs, tensors.totals.allocs);
        }
    }
}
