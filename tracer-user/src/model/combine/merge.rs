//! Merges the captures of several ranks or machines on the wall clock.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use super::renumber::Numbers;
use crate::{
    collect::event::KernelId,
    model::{FunctionId, Gauge, Interval, Level, Mark, Merge, Meta, Note, Pids, Recording, RegionId, Tables},
    probes::api::Space,
    samplers::Metric,
    target::{Pid, ProcessId},
};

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
        let mut timelines = Vec::new();
        for (done, part) in parts.into_iter().enumerate() {
            progress(done);
            let numbers = whole.numbers_for(&part, part.meta.run.started_unix_ns.abs_diff(origin_ns))?;
            let Self { mut meta, tables, intervals, total, gpu_spans, calls } = numbers.recording(&part);
            meta.processes.values_mut().for_each(|process| process.seen_until_ns = Some(total.end_ns));
            add_meta(&mut whole.meta, meta);
            add_tables(&mut whole.tables, tables);
            whole.gpu_spans.extend(gpu_spans);
            whole.calls.append(calls);
            timelines.push(intervals);
        }
        whole.tables.regions.marks.retain(|number, _| *number as usize <= marks);
        for site in whole.tables.sites.values_mut() {
            site.at_peak.0 = whole.tables.spaces.get(&site.ledger.space).map_or(0, |space| space.peak_bytes);
        }
        whole.set_intervals(side_by_side(timelines));
        let text = "Several captures are merged on their machines' wall clocks. A peak over all of them is the sum of their \
             own, which need not have come at once.";
        whole.meta.notes.insert(0, Note { text: text.into(), missed_calls: false });
        Ok(whole)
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
    let Meta { run, processes, children, gpus, nvml_absent, mut notes, shed, scans } = part;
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
    all.paths.extend(regions.paths);
    all.sites.extend(regions.sites);
    all.underway.extend(regions.underway);
    // A gap in the numbers stands for spans that were dropped.
    let first = all.spans.keys().next_back().map_or(0, |last| last.saturating_add(1));
    all.spans.extend(regions.spans.into_iter().map(|(number, span)| (number.saturating_add(first), span)));
    for (number, mark) in regions.marks {
        all.marks.entry(number).or_insert(Mark { at_ns: mark.at_ns, sites: BTreeMap::new() }).sites.extend(mark.sites);
    }
}

/// One timeline for all. Its intervals are as coarse as the coarsest that they cover, and levels add up.
fn side_by_side(timelines: Vec<Vec<Arc<Interval>>>) -> Vec<Arc<Interval>> {
    let mut queues: Vec<(VecDeque<_>, BTreeMap<Space, Level>)> =
        timelines.into_iter().map(|intervals| (intervals.into(), BTreeMap::new())).collect();
    let (mut merged, mut start_ns) = (Vec::new(), 0);
    while let Some(first_end_ns) = queues.iter().filter_map(|(queue, _)| Some(queue.front()?.end_ns)).min() {
        let middle = |interval: &Interval| interval.start_ns.midpoint(interval.end_ns).min(interval.end_ns);
        let begun = queues.iter().filter_map(|(queue, _)| queue.front()).filter(|next| middle(next) <= first_end_ns);
        let end_ns = begun.map(|next| next.end_ns).max().unwrap_or(first_end_ns).max(start_ns);
        let mut sum = Interval { start_ns, ..Interval::default() };
        for (queue, held) in &mut queues {
            let mut own = Interval::default();
            while let Some(next) = queue.pop_front_if(|next| middle(next) <= end_ns) {
                own.absorb(&next);
            }
            held.values_mut().for_each(|level| *level = Level::flat(level.last));
            held.append(&mut own.memory);
            add_alongside(&mut sum, own, held);
        }
        // The last interval reaches to the end of the longest capture.
        if queues.iter().any(|(queue, _)| !queue.is_empty()) {
            sum.end_ns = end_ns;
        }
        start_ns = sum.end_ns;
        merged.push(Arc::new(sum));
    }
    merged
}

/// [`Merge`] adds what came later. This adds what went on at the same time.
fn add_alongside(sum: &mut Interval, mut own: Interval, held: &BTreeMap<Space, Level>) {
    for (space, level) in held {
        let all = sum.memory.entry(*space).or_default();
        for (all, own) in [(&mut all.low, level.low), (&mut all.high, level.high), (&mut all.last, level.last)] {
            all.absorb(&own);
        }
    }
    for (key, gauge) in own.gpus.iter_mut().filter(|((_, metric), _)| *metric == Metric::ProcessMemoryBytes) {
        if let Some(other) = sum.gpus.remove(key) {
            let total = (gauge.mean() + other.mean()) * gauge.samples as f64;
            *gauge = Gauge { sum: total, max: gauge.max + other.max, last: gauge.last + other.last, ..*gauge };
        }
    }
    let busiest_ns = sum.overhead.busiest_thread_ns.max(own.overhead.busiest_thread_ns);
    sum.absorb(&own);
    sum.overhead.busiest_thread_ns = busiest_ns;
}
