//! Merges the captures of several ranks or machines on the wall clock.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use super::timeline;
use crate::{
    collect::event::KernelId,
    model::{Amount, Combined, Edit, Interval, Merge, Meta, Note, Recording, Run, Tables, edit::IdMap, meta::Source},
    probes::api::Space,
    target::{Pid, ProcessId},
    text,
};

/// The most PIDs that a note names.
const NAMED_PIDS: usize = 8;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MergeError {
    #[error("two of the captures hold PID {0} at the same time, and it would count twice. Give only one of them")]
    Twice(Pid),
    #[error("the captures together hold more than 65,535 {0}. Merge fewer at a time")]
    TooMany(&'static str),
}

impl Recording {
    /// Merges captures into one recording. `progress` is told how many are done.
    pub fn merged(mut parts: Vec<Self>, mut progress: impl FnMut(usize)) -> Result<Self, MergeError> {
        if parts.len() < 2 {
            return Ok(parts.pop().unwrap_or_default());
        }
        let origin_ns = parts.iter().map(|part| part.meta.run.started_unix_ns).min().unwrap_or(0);
        refuse_repeats(&parts)?;
        let mut whole = Self::default();
        whole.meta.run = parts[0].meta.run.clone();
        whole.meta.run.started_unix_ns = origin_ns;
        // A signal to every tracer of a job sets one mark. One that some capture lacks says nothing of the whole.
        let marks = parts.iter().map(|part| part.tables.regions.marks.len()).min().unwrap_or(0);
        let has_nvml = parts.iter().any(|part| part.meta.nvml_absent.is_none());
        let has_machines = parts.windows(2).any(|pair| machine(&pair[0].meta) != machine(&pair[1].meta));
        let (mut timelines, mut peaks) = (Vec::new(), Vec::new());
        for (done, mut part) in parts.into_iter().enumerate() {
            progress(done);
            note_source(&mut part.meta);
            let ids = whole.free_ids_for(&part, part.meta.run.started_unix_ns.abs_diff(origin_ns))?;
            part.edit(Edit::Remap(&ids));
            let Self { mut meta, tables, mut intervals, total, gpu_spans, calls } = part;
            meta.processes.values_mut().for_each(|process| process.seen_until_ns = Some(total.end_ns));
            if has_machines {
                keep_load_apart(&mut intervals, machine(&meta));
            }
            if has_nvml && let Some(reason) = meta.nvml_absent.take() {
                meta.notes.push(missing_nvml(&meta, &reason));
            }
            let bytes = tables.spaces.iter().map(|(space, totals)| (*space, totals.peak_bytes)).collect();
            let start_ns = meta.combined.sources.values().map(|it| it.start_ns).min().unwrap_or(0);
            peaks.push(Peaks { start_ns, bytes });
            add_meta(&mut whole.meta, meta);
            add_tables(&mut whole.tables, tables);
            whole.gpu_spans.extend(gpu_spans);
            whole.calls.append(calls);
            timelines.push(intervals);
        }
        whole.set_intervals(timeline::merged(timelines));
        let gaps: Vec<u64> = whole.intervals.iter().filter(|it| it.is_gap()).map(|gap| gap.start_ns).collect();
        // Runs that followed one another share no moment, and so no mark.
        whole.tables.regions.marks.retain(|number, _| *number as usize <= marks && gaps.is_empty());
        whole.settle_peaks(&peaks, &gaps);

        let peak = "Several captures are merged on their machines' wall clocks. A peak over those that overlap is the sum \
                    of their own, which need not have come at once.";
        let gap = (!gaps.is_empty()).then(|| {
            format!(
                "Nothing was traced for {} between the captures. Shares and rates are of the traced time, and marks are \
                 left out.",
                text::duration(whole.total.untraced_ns)
            )
        });
        let load =
            has_machines.then(|| "The captures are of several machines, each with a load average of its own.".into());
        let notes = [Some(peak.into()), gap, load].into_iter().flatten();
        whole.meta.notes.splice(..0, notes.map(|text| Note { text, missed_calls: false }));
        Ok(whole)
    }

    /// Sets each space's peak to the highest among the periods between gaps. `gaps` has the start of each gap.
    fn settle_peaks(&mut self, peaks: &[Peaks], gaps: &[u64]) {
        let stretch = |start_ns: u64| gaps.partition_point(|gap_ns| *gap_ns < start_ns);
        let mut sums = vec![BTreeMap::<Space, u64>::new(); gaps.len() + 1];
        peaks.iter().for_each(|own| sums[stretch(own.start_ns)].absorb(&own.bytes));
        let mut highest = BTreeMap::new();
        for (space, totals) in &mut self.tables.spaces {
            let each = sums.iter().map(|sum| sum.get(space).copied().unwrap_or(0)).enumerate();
            let (at, bytes) = each.rev().max_by_key(|(_, bytes)| *bytes).unwrap_or_default();
            totals.peak_bytes = bytes;
            highest.insert(*space, (at, bytes));
        }
        for site in self.tables.sites.values_mut() {
            let (at, bytes) = highest.get(&site.ledger.space).copied().unwrap_or_default();
            let was_there = stretch(self.meta.start_ns_of(site.ledger.process)) == at;
            site.at_peak = (bytes, if was_there { site.at_peak.1 } else { Amount::default() });
        }
    }

    /// Maps the ids of `part` to ones that are free here. A function, region or GPU that is in both gets one id.
    fn free_ids_for(&self, part: &Self, time_offset_ns: u64) -> Result<IdMap, MergeError> {
        let (ours, theirs) = (&self.tables, &part.tables);
        let short = |number: usize, what| u16::try_from(number).map_err(|_| MergeError::TooMany(what));
        let after = |last: Option<u32>| last.map_or(0, |last| last.saturating_add(1));
        let mut ids = IdMap {
            location_offset: after(ours.locations.keys().next_back().map(|id| id.0)),
            stack_offset: after(ours.stacks.keys().next_back().map(|id| id.0)),
            site_offset: after(ours.sites.keys().next_back().map(|id| id.0)),
            kernels: theirs.kernels.keys().copied().zip((ours.kernels.len() as u32..).map(KernelId)).collect(),
            time_offset_ns,
            ..IdMap::default()
        };
        for (id, number) in part.meta.processes.keys().zip(self.meta.processes.len()..) {
            ids.processes.insert(*id, ProcessId(short(number, "processes")?));
        }
        let mut functions: BTreeMap<_, _> = ours.functions.iter().map(|(id, function)| (function, id.0)).collect();
        for (id, function) in &theirs.functions {
            let free = short(functions.len(), "functions")?;
            ids.functions.insert(id.0, *functions.entry(function).or_insert(free));
        }
        let paths = ours.regions.paths.iter();
        let mut paths: BTreeMap<_, _> =
            paths.map(|(id, it)| ((it.parent.map(|id| id.0), &it.name, it.kind), id.0)).collect();
        for (id, region) in &theirs.regions.paths {
            let free = short(paths.len(), "regions")?;
            let parent = region.parent.and_then(|parent| ids.regions.get(&parent.0).copied());
            ids.regions.insert(id.0, *paths.entry((parent, &region.name, region.kind)).or_insert(free));
        }
        let mut taken: BTreeSet<_> = self.meta.gpus.iter().map(|gpu| gpu.index).collect();
        for gpu in &part.meta.gpus {
            let same = self.meta.gpus.iter().find(|other| other.uuid.is_some() && other.uuid == gpu.uuid);
            let index =
                same.map(|same| same.index).or_else(|| (gpu.index..=u32::MAX).find(|index| taken.insert(*index)));
            ids.gpus.extend(index.map(|index| (gpu.index, index)));
        }
        Ok(ids)
    }
}

/// The peak of each space in one capture, and when that capture began.
struct Peaks {
    start_ns: u64,
    bytes: BTreeMap<Space, u64>,
}

/// Records, for each process of a capture, when that capture began and which GPUs it saw.
fn note_source(meta: &mut Meta) {
    let source = Source { start_ns: 0, gpus: meta.gpus.iter().map(|gpu| gpu.index).collect() };
    for process in meta.processes.keys() {
        meta.combined.sources.entry(*process).or_insert_with(|| source.clone());
    }
}

/// Returns the host name of the machine on which a capture was made.
fn machine(meta: &Meta) -> Option<&str> {
    meta.processes.values().find_map(|process| process.hostname.as_deref())
}

fn keep_load_apart(intervals: &mut [Arc<Interval>], machine: Option<&str>) {
    for interval in intervals.iter_mut().map(Arc::make_mut) {
        interval.machine_loads.extend(machine.map(String::from).zip(interval.load.take()));
    }
}

/// Returns the note for a capture without NVML, among others that have it.
fn missing_nvml(meta: &Meta, reason: &str) -> Note {
    let mut pids: Vec<_> = meta.probed_processes().map(|(_, process)| process.pid.to_string()).collect();
    if pids.len() > NAMED_PIDS {
        pids.splice(NAMED_PIDS.., ["and more".into()]);
    }
    Note { text: format!("GPU metrics are missing for PID {}: {reason}", pids.join(", ")), missed_calls: false }
}

fn refuse_repeats(parts: &[Recording]) -> Result<(), MergeError> {
    let mut seen = BTreeMap::<_, Vec<(i64, i64)>>::new();
    for part in parts {
        let start = part.meta.run.started_unix_ns;
        let end = start.saturating_add_unsigned(part.elapsed_ns());
        let processes = part.meta.processes.values().filter(|process| !process.worker);
        for key in
            processes.map(|it| (&it.hostname, it.host_pid.unwrap_or(it.pid), it.is_dumped)).collect::<BTreeSet<_>>()
        {
            let times = seen.entry(key).or_default();
            if times.iter().any(|(from, to)| *from <= end && start <= *to) {
                return Err(MergeError::Twice(key.1));
            }
            times.push((start, end));
        }
    }
    Ok(())
}

fn add_meta(whole: &mut Meta, part: Meta) {
    let Meta { run, processes, children, gpus, nvml_absent, mut notes, shed, scans, combined } = part;
    let (first, Combined { sources, has_mixed_layers, filters }) = (&whole.run, combined);
    let options = |run: &Run| (run.host, run.host_copies_min, run.gpu_timing);
    let differences = [
        (options(&run) != options(first), "--host, --host-copies or --gpu-timing, so those figures cover"),
        (run.no_launches != first.no_launches, "--no-launches, so the kernels are those of"),
        (run.layers != first.layers, "--layers, so each layer's calls are those of"),
    ];
    for (_, what) in differences.iter().filter(|(differs, _)| *differs) {
        notes.push(Note { text: format!("The captures differ in {what} only some processes."), missed_calls: false });
    }
    whole.combined.has_mixed_layers |= has_mixed_layers || run.layers != first.layers;
    whole.combined.sources.extend(sources);
    whole.combined.filters.extend(filters);
    whole.run.add(&run);
    whole.processes.extend(processes);
    whole.children.add(&children);
    for gpu in gpus {
        if whole.gpus.iter().all(|other| other.index != gpu.index) {
            whole.gpus.push(gpu);
        }
    }
    whole.nvml_absent = whole.nvml_absent.take().or(nvml_absent);
    notes.retain(|note| !whole.notes.contains(note));
    whole.notes.append(&mut notes);
    whole.shed.extend(shed);
    whole.scans.extend(scans);
}

fn add_tables(whole: &mut Tables, mut part: Tables) {
    for site in part.sites.values_mut() {
        site.at_peak.1 = site.live_at_peak(part.spaces.get(&site.ledger.space).map_or(0, |space| space.peak_bytes));
    }
    // The keys of the other tables are remapped ids, which do not collide.
    for (space, totals) in mem::take(&mut part.spaces) {
        whole.spaces.entry(space).or_default().add(&totals);
    }
    let mut regions = mem::take(&mut whole.regions);
    regions.add_capture(mem::take(&mut part.regions));
    whole.extend(part);
    whole.regions = regions;
}
