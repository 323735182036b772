//! Compares two reports: their leak sites, call counts and percentiles.

mod census;
mod coverage;
mod handles;
mod plain;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    io,
    sync::Arc,
};

use serde::Serialize;

use self::coverage::Mismatch;
pub use self::handles::HandleChange;
use super::{Call, Class, Frame, Leak, Place, Report, Stack, contents::SCHEMA};
use crate::{
    model::{Amount, Merge},
    probes::api::{Layer, Space},
};

/// What compilers append to the name of a function that they have split or specialised.
const CLONES: [&str; 7] = [" [clone ", ".isra.", ".constprop.", ".part.", ".cold", ".llvm.", ".lto_priv."];

#[derive(Debug, Serialize)]
pub struct Diff {
    pub schema: u32,
    pub before: Side,
    pub after: Side,
    /// Whether the percentiles of `after` are of the calls between two marks alone.
    pub between_marks: bool,
    /// The sites whose outstanding blocks changed, most grown first.
    pub leaks: Vec<SiteChange>,
    /// The places whose tensors changed. Tensors lie inside device memory.
    pub tensors: Vec<SiteChange>,
    /// The sites whose number of streams, events, modules or the like changed.
    pub handles: Vec<HandleChange>,
    /// What changed between two dumps.
    pub(crate) census: Option<census::CensusChanges>,
    /// The functions that both sides counted alike, the largest change of time first.
    pub calls: Vec<CallChange>,
    /// Why other functions are left out.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Side {
    pub name: String,
    pub elapsed_ns: u64,
    pub complete: bool,
    #[serde(skip)]
    pub(crate) has_missed: bool,
    pub notes: Vec<String>,
    /// The notes on what its options and the filters left out.
    #[serde(skip)]
    omissions: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct SiteChange {
    pub space: Space,
    pub allocator: Arc<str>,
    /// The amounts before and after are `None` where the space, or the layer, was not traced.
    pub before: Option<Amount>,
    pub after: Option<Amount>,
    pub change_bytes: Option<i128>,
    /// Whether the free of some of its blocks may have been missed.
    pub uncertain: bool,
    pub place: Option<Arc<Place>>,
    /// The stack from the later report, if that has the site.
    pub stack: Option<Arc<Stack>>,
}

#[derive(Debug, Serialize)]
pub struct CallChange {
    pub name: Arc<str>,
    pub layer: Layer,
    /// Each side is `None` if the function was not called there.
    pub before: Option<Call>,
    pub after: Option<Call>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Tables for people
    #[default]
    Text,
    /// Everything, for scripts
    Json,
}

impl Diff {
    /// Compares two reports, each given with a name. `between` is the stretch from the first to the second, if they are
    /// marks of one run.
    pub fn new(sides: [(String, &Report); 2], between: Option<&Report>) -> Self {
        let reports = [sides[0].1, sides[1].1];
        let [before, after] = sides.map(|(name, report)| Side {
            name,
            elapsed_ns: report.run.elapsed_ns,
            complete: report.quality.complete,
            has_missed: report.quality.has_missed,
            notes: report.quality.notes.clone(),
            omissions: coverage::omissions(&report.run),
        });
        let (leaks, (calls, mismatches)) = (sites(reports), calls(reports, between));
        Self {
            schema: SCHEMA,
            before,
            after,
            between_marks: between.is_some(),
            leaks,
            tensors: tensors(reports),
            handles: handles::changes(reports),
            census: census::changes(reports),
            calls,
            notes: mismatches.into_iter().map(Mismatch::note).collect(),
        }
    }

    pub fn write(&self, format: Format, out: &mut dyn io::Write) -> io::Result<()> {
        self.write_fitted(format, super::lines::FILE_WIDTH, out)
    }

    /// Writes the diff like [`Self::write`], with text in lines of at most `width` columns.
    pub(crate) fn write_fitted(&self, format: Format, width: usize, out: &mut dyn io::Write) -> io::Result<()> {
        match format {
            Format::Text => plain::write(self, &mut super::lines::Lines { out, width }),
            Format::Json => super::json::write(self, out),
        }
    }
}

/// Returns what stays the same of a frame through a rebuild: no address, line or folder.
fn name(frame: &Frame) -> &str {
    let Some(function) = frame.function.as_deref() else { return frame.module.as_deref().unwrap_or_default() };
    &function[..CLONES.iter().filter_map(|mark| function.find(mark)).min().unwrap_or(function.len())]
}

/// Compares the sites of memory. The built-in suppressions go by a site's trend and classes, which differ from run to
/// run, and which a mark lacks. So a site is left out only if neither side lists it.
fn sites<'a>(reports: [&'a Report; 2]) -> Vec<SiteChange> {
    let rows = reports.map(|report| {
        let hidden = report.suppressed.iter().flat_map(|rule| &rule.one_time).map(|leak| (leak, false));
        report.leaks.iter().map(|leak| (leak, true)).chain(hidden)
    });
    let across_layers = !coverage::have_same_layers(reports.map(|report| &report.run));
    let key = |leak: &'a Leak| {
        coverage::site_key(&leak.allocator, leak.stack.as_deref(), across_layers && !leak.space.is_host())
    };
    changes(rows, key, |side, leak| {
        reports[side].memory.spaces().any(|(space, usage)| space == leak.space && usage.is_some())
            && coverage::would_see(&reports[side].run, &leak.allocator, leak.stack.as_deref())
    })
}

/// Compares tensors, which are matched by their line, in a file of the same name.
fn tensors<'a>(reports: [&'a Report; 2]) -> Vec<SiteChange> {
    let rows = reports.map(|report| report.tensors.iter().flat_map(|it| &it.sites).map(|row| (row, true)));
    let line = |row: &'a Leak| {
        row.place.as_ref().map(|it| (&it.function, it.file.as_ref().and_then(|file| file.rsplit('/').next()), it.line))
    };
    changes(rows, |row| (&row.allocator, line(row)), |side, _| reports[side].tensors.is_some())
}

/// Compares the rows that have one `key`. Each row of a side comes with whether it is listed there.
fn changes<'a, K: Ord>(
    sides: [impl Iterator<Item = (&'a Leak, bool)>; 2],
    key: impl Fn(&'a Leak) -> K,
    is_traced: impl Fn(usize, &Leak) -> bool,
) -> Vec<SiteChange> {
    let mut sites = BTreeMap::new();
    for (side, rows) in sides.into_iter().enumerate() {
        for (leak, is_listed) in rows {
            let (amounts, uncertain, shown, listed) =
                sites.entry((leak.space, key(leak))).or_insert(([Amount::default(); 2], false, leak, false));
            if amounts[side] == Amount::default() {
                *shown = leak;
            }
            amounts[side].absorb(&leak.amount());
            *uncertain |= leak.class == Class::Uncertain;
            *listed |= is_listed;
        }
    }
    let changed = sites.into_values().filter(|([before, after], .., listed)| *listed && before != after);
    let mut changes: Vec<_> = changed
        .map(|(amounts, uncertain, shown, _)| {
            let [before, after] = [0, 1]
                .map(|side| (amounts[side] != Amount::default() || is_traced(side, shown)).then_some(amounts[side]));
            let change_bytes =
                before.zip(after).map(|(before, after)| i128::from(after.bytes) - i128::from(before.bytes));
            let (space, allocator, stack) = (shown.space, shown.allocator.clone(), shown.stack.clone());
            let place = stack.as_ref().and_then(|stack| stack.place.clone());
            SiteChange { space, allocator, before, after, change_bytes, uncertain, place, stack }
        })
        .collect();
    changes.sort_by_key(|site| Reverse(site.change_bytes));
    changes
}

fn calls(reports: [&Report; 2], between: Option<&Report>) -> (Vec<CallChange>, BTreeSet<Mismatch>) {
    let mut functions = BTreeMap::<_, [Option<Call>; 2]>::new();
    for (side, report) in reports.into_iter().enumerate() {
        for call in &report.calls {
            functions.entry((call.name.clone(), call.layer)).or_default()[side] = Some(call.clone());
        }
    }
    let mut mismatches = BTreeSet::new();
    functions.retain(|(name, layer), _| {
        let mismatch = Mismatch::of(name, *layer, reports.map(|report| &report.run));
        mismatches.extend(mismatch);
        mismatch.is_none()
    });
    let change = |((name, layer), [before, after]): (_, [_; 2])| CallChange { name, layer, before, after };
    let mut changes: Vec<_> = functions.into_iter().map(change).collect();
    for (between, call) in changes.iter_mut().filter_map(|change| between.zip(change.after.as_mut())) {
        let own = between.calls.iter().find(|own| (&own.name, own.layer) == (&call.name, call.layer));
        let own = own.map(|own| [own.mean_ns, own.min_ns, own.p50_ns, own.p90_ns, own.p99_ns, own.p999_ns, own.max_ns]);
        [call.mean_ns, call.min_ns, call.p50_ns, call.p90_ns, call.p99_ns, call.p999_ns, call.max_ns] =
            own.unwrap_or_default();
    }
    let time = |call: &Option<Call>| call.as_ref().and_then(|call| call.total_ns).unwrap_or(0);
    changes.sort_by_key(|change| Reverse(time(&change.before).abs_diff(time(&change.after))));
    (changes, mismatches)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{Interval, Mark, SiteId},
        report::fixture::*,
    };

    /// From a mark at which a site of libcuda's held `marked` blocks to the end, when it holds `blocks`.
    fn change(marked: u64, blocks: u64, grows: bool) -> Vec<[Option<u64>; 2]> {
        let mut recording = host();
        recording.intervals.push(Arc::new(Interval { end_ns: 12 * TICK_NS, ..Interval::default() }));
        let site = add_heap_site(&mut recording, &["libcuda.so.1|cuInit", "app|main"], if grows { 12 } else { 1 }, 8);
        site.totals.allocated = amount(blocks, 8 * blocks);
        let mark = Mark { at_ns: 6 * TICK_NS, sites: [(SiteId(0), amount(marked, 8 * marked))].into() };
        recording.tables.regions.marks.insert(1, mark);
        let (before, after) = (Report::new(&recording.as_of_mark(1).unwrap()), Report::new(&recording));
        let changes = sites([&before, &after]);
        changes.iter().map(|site| [site.before, site.after].map(|held| Some(held?.blocks))).collect()
    }

    #[test]
    fn a_site_that_is_hidden_on_one_side_has_its_blocks_on_both() {
        assert!(change(100, 100, false).is_empty(), "hidden at the end, and unchanged");
        assert_eq!(change(6, 12, true), [[Some(6), Some(12)]], "hidden at the mark");
        assert!(change(1, 2, false).is_empty(), "hidden on both sides");
    }
}
