//! Narrows a recording to some processes, threads, devices, a region or a time.
//!
//! A capture does not keep everything by all of these. What cannot be narrowed stays whole, and a note names it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    model::{
        Amount, Edit, Interval, Level, Merge, Note, Process, Recording, RegionId, Saved, SingleCalls, Site, Totals,
        edit::IdMap,
    },
    probes::api::Space,
    target::{Pid, ProcessId},
    text,
    topics::regions::fold::names::pattern_of,
};

/// The most choices that an error message lists.
const MAX_CHOICES: usize = 16;

/// What to keep of a recording. An empty list keeps everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    pub pids: Vec<Pid>,
    pub ranks: Vec<u32>,
    pub threads: Vec<u32>,
    /// The CUDA ordinals of the devices to keep.
    pub devices: Vec<u32>,
    /// The name of the region to keep, together with the regions inside it.
    pub region: Option<String>,
    pub from_ns: Option<u64>,
    pub to_ns: Option<u64>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FilterError {
    #[error("the capture has no {what} {wanted}; it has {present}")]
    Absent { what: &'static str, wanted: String, present: String },
    #[error("the run lasted {0}, and none of it lies between --from and --to. They count from its start")]
    NoTime(String),
}

fn require<T: Ord + ToString>(
    what: &'static str,
    wanted: impl IntoIterator<Item = T>,
    present: impl IntoIterator<Item = T>,
) -> Result<(), FilterError> {
    let present: BTreeSet<T> = present.into_iter().collect();
    let Some(wanted) = wanted.into_iter().find(|wanted| !present.contains(wanted)) else { return Ok(()) };
    let mut names: Vec<_> = present.iter().take(MAX_CHOICES).map(T::to_string).collect();
    names.extend((present.len() > MAX_CHOICES).then(|| "and more".into()));
    let present = if names.is_empty() { "none".into() } else { names.join(", ") };
    Err(FilterError::Absent { what, wanted: wanted.to_string(), present })
}

fn listed<T: ToString>(items: &[T]) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
}

impl Recording {
    pub fn filtered(&self, filter: &Filter) -> Result<Self, FilterError> {
        self.filtered_with(filter, &self.calls)
    }

    /// Filters without copying the single calls, which can take a gigabyte under `--keep-calls`. Counts by thread or
    /// region come from those calls, so the filter must name neither.
    pub(crate) fn filtered_without_calls(&self, filter: &Filter) -> Result<Self, FilterError> {
        self.filtered_with(filter, &SingleCalls::default())
    }

    /// Takes `calls` in place of the recording's own single calls.
    fn filtered_with(&self, filter: &Filter, calls: &SingleCalls) -> Result<Self, FilterError> {
        let mut part = self.of_processes(&filter.pids, &filter.ranks, calls)?;
        if !filter.devices.is_empty() {
            part.keep_devices(&filter.devices)?;
        }
        if let Some(name) = &filter.region {
            part.keep_region(name)?;
        }
        if !filter.threads.is_empty() {
            require("call of thread", filter.threads.iter().copied(), calls.iter().map(|call| call.thread))?;
            part.keep_threads(&filter.threads);
        }
        if filter.region.is_some() || !filter.threads.is_empty() {
            part.recount_calls();
        }
        if filter.from_ns.is_some() || filter.to_ns.is_some() {
            part.keep_time(filter.from_ns.unwrap_or(0), filter.to_ns.unwrap_or(u64::MAX))?;
        }
        let gap = calls.gap_ns().filter(|gap| gap.start <= part.total.end_ns && part.total.start_ns <= gap.end);
        if gap.is_some() && (filter.region.is_some() || !filter.threads.is_empty()) {
            let text = format!(
                "Calls are kept by thread and region only one by one, and the capture no longer holds {} of those. \
                 The counts lack them. Record with --keep-calls all.",
                text::count(calls.dropped())
            );
            part.meta.notes.insert(0, Note { text, missed_calls: true });
        }
        Ok(part)
    }

    /// Returns the run up to a mark. Each site has only the blocks that were live then, and no other totals.
    pub fn as_of_mark(&self, number: u32) -> Result<Self, FilterError> {
        require("mark", [number], self.tables.regions.marks.keys().copied())?;
        let mark = &self.tables.regions.marks[&number];
        let mut part = self.clone();
        part.keep_time(0, mark.at_ns)?;
        part.meta.notes.clone_from(&self.meta.notes);
        part.meta.combined.clone_from(&self.meta.combined);
        let held = mark.sites.iter().filter_map(|(id, held)| Some((*id, part_of(self.tables.sites.get(id)?, *held))));
        part.tables.sites = held.collect();
        Ok(part)
    }

    fn note_filter(&mut self, text: String) {
        let text = format!("Filtered to {text}");
        self.meta.combined.filters.insert(0, text.clone());
        self.meta.notes.insert(0, Note { text, missed_calls: false });
    }

    fn change_intervals(&mut self, change: impl Fn(&mut Interval)) {
        self.intervals.iter_mut().map(Arc::make_mut).chain([&mut self.total]).for_each(change);
    }

    fn of_processes(&self, pids: &[Pid], ranks: &[u32], calls: &SingleCalls) -> Result<Self, FilterError> {
        let all = &self.meta.processes;
        let names = |process: &Process| [Some(process.pid), process.host_pid].into_iter().flatten();
        require("PID", pids.iter().copied(), all.values().flat_map(names))?;
        require("rank", ranks.iter().copied(), all.values().filter_map(|process| process.rank))?;
        let is_wanted = |process: &Process| {
            names(process).any(|pid| pids.contains(&pid)) || process.rank.is_some_and(|rank| ranks.contains(&rank))
        };
        let processes: BTreeMap<ProcessId, _> =
            all.iter().filter(|(_, it)| is_wanted(it)).map(|(id, _)| (*id, *id)).collect();
        let Self { meta, tables, intervals, total, gpu_spans, calls: _ } = self;
        let (meta, tables, intervals, total) = (meta.clone(), tables.clone(), intervals.clone(), total.clone());
        let mut part = Self { meta, tables, intervals, total, gpu_spans: gpu_spans.clone(), calls: calls.clone() };
        if (pids.is_empty() && ranks.is_empty()) || processes.len() == all.len() {
            return Ok(part);
        }
        part.edit(Edit::Remap(&IdMap { processes, ..IdMap::default() }));
        part.keep_own_machines();
        part.add_up_ledgers();
        let kept: Vec<_> = part.meta.processes.values().map(|process| process.pid).collect();
        part.note_filter(format!(
            "PID {}. NVML's metrics, the quality counters and the overhead are those of all processes. {COARSE}",
            listed(&kept)
        ));
        Ok(part)
    }

    /// Leaves out the load of the machines that have no process here. If one is left, its load is the run's.
    fn keep_own_machines(&mut self) {
        let machines: BTreeSet<_> = self.meta.processes.values().filter_map(|it| it.hostname.clone()).collect();
        self.change_intervals(|interval| {
            interval.machine_loads.retain(|name, _| machines.contains(name));
            if machines.len() == 1
                && let Some((_, load)) = interval.machine_loads.pop_first()
            {
                interval.load = Some(load);
            }
        });
    }

    fn keep_devices(&mut self, devices: &[u32]) -> Result<(), FilterError> {
        let timed = self.total.gpu_timing.work.keys().filter_map(|key| key.device);
        let known = self.tables.ledgers.keys().filter_map(|ledger| ledger.device).chain(timed);
        require("memory or GPU time on CUDA device", devices.iter().copied(), known)?;
        let is_unknown = self.tables.ledgers.keys().any(|ledger| ledger.device.is_none() && !ledger.space.is_host());
        self.keep_sizes_of_caches(|device| !devices.contains(&device));
        self.edit(Edit::KeepDevices(devices));
        self.add_up_ledgers();
        let unknown = if is_unknown { " Blocks whose device is unknown are left out." } else { "" };
        self.note_filter(format!(
            "the memory and GPU time of CUDA device {}. The capture does not hold the rest by device: calls, copies, \
             kernels and NVML's metrics are those of all.{unknown} {COARSE}",
            listed(devices)
        ));
        Ok(())
    }

    /// Copies the size of each PyTorch cache that the filter drops into its process's residency. Matching CUDA ordinals
    /// with NVML's GPUs needs what every ordinal held.
    fn keep_sizes_of_caches(&mut self, is_left_out: impl Fn(u32) -> bool) {
        let mut reported = BTreeSet::new();
        for interval in self.intervals.iter_mut().map(Arc::make_mut) {
            // The first interval of a cache may have its sample from before the first report.
            let caches = interval.allocators.iter().filter(|(key, _)| is_left_out(key.1) && !reported.insert(**key));
            for ((process, device), stats) in caches {
                let held = [(Some(*device), Level::flat(stats.reserved.low))].into();
                let both = interval.residency.get_mut(process).zip(self.total.residency.get_mut(process));
                both.into_iter().flat_map(<[_; 2]>::from).for_each(|residency| residency.ordinals.absorb(&held));
            }
        }
    }

    fn keep_region(&mut self, name: &str) -> Result<(), FilterError> {
        let regions = &self.tables.regions;
        let names = || regions.paths.values().map(|region| &*region.name);
        let pattern = pattern_of(name);
        if names().all(|known| known != name) && names().any(|known| known == pattern) {
            let present = format!("{pattern}, which stands for the names like it that there was no room to keep");
            return Err(FilterError::Absent { what: "region", wanted: name.into(), present });
        }
        require("region", [name], names())?;
        let is_within = |id: &RegionId| regions.lineage(Some(*id)).any(|region| &*region.name == name);
        let within = regions.paths.keys().copied().filter(is_within).map(|id| id.0).collect();
        self.edit(Edit::KeepRegions(&within));
        let mut shares = BTreeMap::<_, Totals>::new();
        self.tables.regions.sites.iter().for_each(|((_, site), totals)| shares.entry(*site).or_default().add(totals));
        self.tables.sites.retain(|id, site| {
            let Some(totals) = shares.get(id) else { return false };
            if (totals.allocated, totals.freed) != (site.totals.allocated, site.totals.freed) {
                *site = Site { totals: *totals, ..part_of(site, totals.live()) };
            }
            true
        });
        self.tables.ledgers.clear();
        for site in self.tables.sites.values() {
            self.tables.ledgers.entry(site.ledger).or_default().add(&site.totals);
        }
        self.add_up_ledgers();
        self.change_intervals(|interval| interval.memory.clear());
        self.note_filter(format!(
            "the calls, tasks and allocations of the region {name}. The capture does not hold the rest by region: \
             copies, kernels, handles, waits, gaps, steps and samples are those of the whole run, a peak is the sum of the sites' own, and \
             marks are left out."
        ));
        Ok(())
    }

    fn keep_threads(&mut self, threads: &[u32]) {
        self.edit(Edit::KeepThreads(threads));
        self.note_filter(format!(
            "the calls of thread {}. The capture does not hold the rest by thread: memory, leaks, handles, copies, kernels, \
             waits, steps and the task tree are those of all threads. A slow call is there only if no other thread's was slower in \
             its interval.",
            listed(threads)
        ));
    }

    fn keep_time(&mut self, from_ns: u64, to_ns: u64) -> Result<(), FilterError> {
        let end_ns = self.elapsed_ns();
        let mut intervals = std::mem::take(&mut self.intervals);
        let earlier: Vec<_> = intervals.extract_if(.., |interval| interval.end_ns <= from_ns).collect();
        intervals.retain(|interval| interval.start_ns < to_ns);
        intervals.pop_if(|last| last.is_gap());
        if intervals.first().is_some_and(|first| first.is_gap()) {
            intervals.remove(0);
        }
        let Some(first) = intervals.first_mut().filter(|_| from_ns < to_ns) else {
            return Err(FilterError::NoTime(text::duration(end_ns)));
        };
        earlier.iter().rev().for_each(|earlier| Arc::make_mut(first).inherit(earlier));
        self.set_intervals(intervals);
        let (from_ns, to_ns) = (self.total.start_ns, self.total.end_ns);
        self.edit(Edit::KeepTime(from_ns..=to_ns));
        if to_ns < end_ns {
            self.tables.regions.underway.clear();
        }
        self.meta.processes.values_mut().for_each(|process| _ = process.seen_until_ns.get_or_insert(end_ns));
        self.note_filter(format!(
            "the time from {} to {}, the nearest that the capture's intervals allow. It does not hold blocks by time: \
             memory totals and leaks are those of the whole run. A gap or a step counts whole, where it ends. Marks and `gputrace diff` show what grew in a stretch.",
            text::duration(from_ns),
            text::duration(to_ns)
        ));
        Ok(())
    }

    /// Recomputes each memory space's totals and level over time from the ledgers and sites that are left.
    fn add_up_ledgers(&mut self) {
        let tables = &mut self.tables;
        let before = std::mem::take(&mut tables.spaces);
        tables.ledgers.iter().for_each(|(ledger, totals)| tables.spaces.entry(ledger.space).or_default().add(totals));
        for (space, totals) in &mut tables.spaces {
            totals.peak_bytes = totals.peak_bytes.min(before.get(space).map_or(u64::MAX, |all| all.peak_bytes));
        }
        tables.regions.sites.retain(|(_, site), _| tables.sites.contains_key(site));
        tables.regions.marks.values_mut().for_each(|mark| mark.sites.retain(|site, _| tables.sites.contains_key(site)));
        let mut changes = vec![BTreeMap::<Space, i128>::new(); self.intervals.len()];
        for site in tables.sites.values_mut() {
            let peak = |spaces: &BTreeMap<Space, Totals>| spaces.get(&site.ledger.space).map_or(0, |it| it.peak_bytes);
            site.at_peak = (peak(&tables.spaces), site.live_at_peak(peak(&before)));
            for (time_ns, change) in site.history.changes() {
                let at = self.intervals.partition_point(|interval| interval.end_ns < time_ns);
                changes.get_mut(at).into_iter().for_each(|sum| *sum.entry(site.ledger.space).or_default() += change);
            }
        }
        let mut held = BTreeMap::<Space, i128>::new();
        let mut intervals = std::mem::take(&mut self.intervals);
        for (interval, changes) in intervals.iter_mut().zip(changes) {
            if interval.is_gap() {
                held.clear();
            }
            changes.into_iter().for_each(|(space, change)| *held.entry(space).or_default() += change);
            let level = |(space, bytes): (&Space, &i128)| (*space, Level::flat((*bytes).try_into().unwrap_or(0)));
            Arc::make_mut(interval).memory = held.iter().filter(|_| !interval.is_gap()).map(level).collect();
        }
        self.set_intervals(intervals);
    }
}

const COARSE: &str = "Memory over time is coarser, a peak over several ledgers is an upper bound, and what was held \
                      at the peak is what was held at the whole run's.";

/// Returns a site with only the blocks `held`, and without the figures that are known only for the whole site.
fn part_of(site: &Site, held: Amount) -> Site {
    Site {
        totals: Totals { allocated: held, peak_bytes: held.bytes, ..Totals::default() },
        uncertain: if site.uncertain == Amount::default() { site.uncertain } else { held },
        has_exited: site.has_exited,
        ..Site::new(site.ledger, site.allocator.clone(), site.stack)
    }
}
