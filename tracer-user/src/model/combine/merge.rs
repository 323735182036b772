//! Merges the captures of several ranks or machines on the wall clock.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{renumber::Numbers, timeline};
use crate::{
    collect::event::KernelId,
    model::{Amount, FunctionId, Interval, Mark, Merge, Meta, Note, Pids, Recording, RegionId, Tables, meta::Source},
    probes::api::Space,
    target::{Pid, ProcessId},
    text,
};

/// The PIDs that a note names.
const NAMED_PIDS: usize = 8;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MergeError {
    #[error(
        "two of the captures hold PID {0} at the same time, and its calls would count twice. Give only one of them"
    )]
    Twice(Pid),
    #[error("the captures together hold more than 65,535 {0}. Merge fewer at a time")]
    TooMany(&'static str),
}

impl Recording {
    /// `progress` is told how many are done.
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
            let numbers = whole.numbers_for(&part, part.meta.run.started_unix_ns.abs_diff(origin_ns))?;
            let Self { mut meta, tables, mut intervals, total, gpu_spans, calls } = numbers.recording(&part);
            meta.processes.values_mut().for_each(|process| process.seen_until_ns = Some(total.end_ns));
            if has_machines {
                keep_load_apart(&mut intervals, machine(&meta));
            }
            if has_nvml && let Some(reason) = meta.nvml_absent.take() {
                meta.notes.push(missing_nvml(&meta, &reason));
            }
            let bytes = tables.spaces.iter().map(|(space, totals)| (*space, totals.peak_bytes)).collect();
            peaks.push(Peaks {
                start_ns: meta.combined.sources.values().map(|it| it.start_ns).min().unwrap_or(0),
                bytes,
            });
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

    /// Sets the peak of each space to that of the stretch between `gaps`, given by their starts, in which it is highest.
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

    pub(super) fn set_intervals(&mut self, intervals: Vec<Arc<Interval>>) {
        self.total = Interval { start_ns: intervals.first().map_or(0, |first| first.start_ns), ..Interval::default() };
        intervals.iter().for_each(|interval| self.total.absorb(interval));
        self.intervals = intervals;
    }

    /// Ids for `part` that are free here. What has the same name in both keeps one id.
    fn numbers_for(&self, part: &Self, time_ns: u64) -> Result<Numbers, MergeError> {
        let (ours, theirs) = (&self.tables, &part.tables);
        let short = |number: usize, what| u16::try_from(number).map_err(|_| MergeError::TooMany(what));
        let after = |last: Option<u32>| last.map_or(0, |last| last.saturating_add(1));
        let mut numbers = Numbers {
            locations: after(ours.locations.keys().next_back().map(|id| id.0)),
            stacks: after(ours.stacks.keys().next_back().map(|id| id.0)),
            sites: after(ours.sites.keys().next_back().map(|id| id.0)),
            kernels: theirs.kernels.keys().copied().zip((ours.kernels.len() as u32..).map(KernelId)).collect(),
            time_ns,
            ..Numbers::default()
        };
        for (id, number) in part.meta.processes.keys().zip(self.meta.processes.len()..) {
            numbers.processes.insert(*id, ProcessId(short(number, "processes")?));
        }
        let mut functions: BTreeMap<_, _> = ours.functions.iter().map(|(id, function)| (function, *id)).collect();
        for (id, function) in &theirs.functions {
            let free = FunctionId(short(functions.len(), "functions")?);
            numbers.functions.insert(*id, *functions.entry(function).or_insert(free));
        }
        let paths = ours.regions.paths.iter();
        let mut paths: BTreeMap<_, _> = paths.map(|(id, it)| ((it.parent, &it.name, it.kind), *id)).collect();
        for (id, region) in &theirs.regions.paths {
            let free = RegionId(short(paths.len(), "regions")?);
            let parent = region.parent.and_then(|parent| numbers.regions.get(&parent).copied());
            numbers.regions.insert(*id, *paths.entry((parent, &region.name, region.kind)).or_insert(free));
        }
        let mut taken: BTreeSet<_> = self.meta.gpus.iter().map(|gpu| gpu.index).collect();
        for gpu in &part.meta.gpus {
            let same = self.meta.gpus.iter().find(|other| other.uuid.is_some() && other.uuid == gpu.uuid);
            let index =
                same.map(|same| same.index).or_else(|| (gpu.index..=u32::MAX).find(|index| taken.insert(*index)));
            numbers.gpus.extend(index.map(|index| (gpu.index, index)));
        }
        Ok(numbers)
    }
}

/// The peak of each space in one capture, and when that capture began.
struct Peaks {
    start_ns: u64,
    bytes: BTreeMap<Space, u64>,
}

/// Notes for each process of a capture what it will not share with those of the others.
fn note_source(meta: &mut Meta) {
    let source = Source { start_ns: 0, gpus: meta.gpus.iter().map(|gpu| gpu.index).collect() };
    for process in meta.processes.keys() {
        meta.combined.sources.entry(*process).or_insert_with(|| source.clone());
    }
}

/// The host name of the machine on which a capture was made.
fn machine(meta: &Meta) -> Option<&str> {
    meta.processes.values().find_map(|process| process.hostname.as_deref())
}

fn keep_load_apart(intervals: &mut [Arc<Interval>], machine: Option<&str>) {
    for interval in intervals.iter_mut().map(Arc::make_mut) {
        interval.machine_loads.extend(machine.map(String::from).zip(interval.load.take()));
    }
}

/// The note for a capture without NVML, among others that have it.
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
        let processes = part.meta.probed_processes().map(|(_, process)| process);
        for key in processes.map(|it| (&it.hostname, it.host_pid.unwrap_or(it.pid))).collect::<BTreeSet<_>>() {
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
    if (run.host, run.host_copies_min, run.gpu_timing)
        != (whole.run.host, whole.run.host_copies_min, whole.run.gpu_timing)
    {
        let text =
            "The captures differ in --host, --host-copies or --gpu-timing, so those figures cover only some processes.";
        notes.push(Note { text: text.into(), missed_calls: false });
    }
    if run.no_launches != whole.run.no_launches {
        let text = "The captures differ in --no-launches, so the kernels are those of only some processes.";
        notes.push(Note { text: text.into(), missed_calls: false });
    }
    if run.layers != whole.run.layers {
        let text = "The captures differ in --layers, so each layer's calls are those of only some processes.";
        notes.push(Note { text: text.into(), missed_calls: false });
    }
    whole.combined.has_mixed_layers |= combined.has_mixed_layers || run.layers != whole.run.layers;
    whole.combined.sources.extend(combined.sources);
    whole.combined.filters.extend(combined.filters);
    whole.run.no_launches |= run.no_launches;
    whole.run.host |= run.host;
    whole.run.gpu_timing |= run.gpu_timing;
    whole.run.host_copies_min = whole.run.host_copies_min.max(run.host_copies_min);
    whole.run.ending = whole.run.ending.take().and(run.ending);
    whole.run.probe_cost = whole.run.probe_cost.filter(|_| run.probe_cost.is_some());
    whole.processes.extend(processes);
    whole.children.count.absorb(&children.count);
    whole.children.probed.absorb(&children.probed);
    whole.children.workers.absorb(&children.workers);
    whole.children.longest_gap_ns = whole.children.longest_gap_ns.max(children.longest_gap_ns);
    for (all, more) in
        [(&mut whole.children.doubtful, children.doubtful), (&mut whole.children.untraced, children.untraced)]
    {
        all.count.absorb(&more.count);
        all.first.extend(more.first);
        all.first.truncate(Pids::NAMED);
    }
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

fn add_tables(whole: &mut Tables, part: Tables) {
    let Tables { locations, stacks, kernels, kernel_facts, functions, mut sites, ledgers, spaces, regions } = part;
    for site in sites.values_mut() {
        site.at_peak.1 = site.live_at_peak(spaces.get(&site.ledger.space).map_or(0, |space| space.peak_bytes));
    }
    whole.locations.extend(locations);
    whole.stacks.extend(stacks);
    whole.kernels.extend(kernels);
    whole.kernel_facts.extend(kernel_facts);
    whole.functions.extend(functions);
    whole.sites.extend(sites);
    whole.ledgers.extend(ledgers);
    for (space, totals) in spaces {
        whole.spaces.entry(space).or_default().add(&totals);
    }
    let all = &mut whole.regions;
    for (id, region) in regions.paths {
        let has_missed_passes = region.has_missed_passes;
        all.paths.entry(id).or_insert(region).has_missed_passes |= has_missed_passes;
    }
    all.sites.extend(regions.sites);
    all.underway.extend(regions.underway);
    // A gap in the numbers stands for spans that were dropped.
    let first = all.spans.keys().next_back().map_or(0, |last| last.saturating_add(1));
    all.spans.extend(regions.spans.into_iter().map(|(number, span)| (number.saturating_add(first), span)));
    for (number, mark) in regions.marks {
        all.marks.entry(number).or_insert(Mark { at_ns: mark.at_ns, sites: BTreeMap::new() }).sites.extend(mark.sites);
    }
}
