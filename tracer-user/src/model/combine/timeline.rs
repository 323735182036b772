//! Lays the intervals of several captures on one timeline.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    sync::Arc,
};

use crate::{
    model::{Gauge, Interval, Level, Merge},
    probes::api::Space,
    samplers::Metric,
};

/// The ranks of a job do not end at one moment. A capture's last figure from NVML stands for this long after its end.
const GRACE_NS: u64 = 500_000_000;

/// Returns one timeline for all. A time that no capture covers becomes a gap, across which nothing is carried.
pub(super) fn merged(timelines: Vec<Vec<Arc<Interval>>>) -> Vec<Arc<Interval>> {
    let stretches = timelines.iter().flat_map(|intervals| intervals.split(|interval| interval.is_gap()));
    let mut tracks: Vec<_> = stretches.filter_map(Track::new).collect();
    tracks.sort_by_key(|track| track.start_ns);
    let (mut merged, mut tracks) = (Vec::<Interval>::new(), tracks.into_iter().peekable());
    while let Some(first) = tracks.next() {
        let (start_ns, mut end_ns, mut overlapping) = (first.start_ns, first.end_ns, vec![first]);
        while let Some(next) = tracks.next_if(|next| next.start_ns <= end_ns) {
            end_ns = end_ns.max(next.end_ns);
            overlapping.push(next);
        }
        if let Some(gap_ns) = merged.last().map(|last| last.end_ns) {
            let untraced_ns = start_ns.saturating_sub(gap_ns);
            merged.push(Interval { start_ns: gap_ns, end_ns: start_ns, untraced_ns, ..Interval::default() });
        }
        merged.append(&mut side_by_side(overlapping, start_ns, end_ns));
    }
    merged.into_iter().map(Arc::new).collect()
}

/// What is left of one capture's intervals, and the levels that it has reached.
struct Track<'a> {
    start_ns: u64,
    end_ns: u64,
    queue: VecDeque<&'a Interval>,
    memory: BTreeMap<Space, Level>,
    /// By GPU, the bytes of its processes in the latest sample.
    process_memory: BTreeMap<u32, f64>,
}

impl<'a> Track<'a> {
    fn new(intervals: &'a [Arc<Interval>]) -> Option<Self> {
        Some(Self {
            start_ns: intervals.first()?.start_ns,
            end_ns: intervals.last()?.end_ns,
            queue: intervals.iter().map(AsRef::as_ref).collect(),
            memory: BTreeMap::new(),
            process_memory: BTreeMap::new(),
        })
    }

    /// Adds the track's intervals up to `end_ns` to `sum`. The tracks ran at the same time, so their levels add up,
    /// where [`Merge`] would take the later one.
    fn add_to(&mut self, sum: &mut Interval, end_ns: u64, process_memory: &mut BTreeMap<u32, GaugeSum>) {
        let mut own = Interval::default();
        while let Some(next) = self.queue.pop_front_if(|next| middle(next) <= end_ns) {
            own.absorb(next);
        }
        self.memory.values_mut().for_each(|level| *level = Level::flat(level.last));
        self.memory.append(&mut own.memory);
        for (space, level) in &self.memory {
            let all = sum.memory.entry(*space).or_default();
            for (all, own) in [(&mut all.low, level.low), (&mut all.high, level.high), (&mut all.last, level.last)] {
                all.absorb(&own);
            }
        }

        // Captures are not sampled in step, so a figure stands until its GPU answers again.
        let is_current = sum.start_ns < self.end_ns.saturating_add(GRACE_NS);
        let mut earlier = mem::take(&mut self.process_memory);
        earlier.retain(|gpu, _| is_current && own.gpus.keys().all(|(sampled, _)| sampled != gpu));
        for (gpu, bytes) in &earlier {
            process_memory.entry(*gpu).or_default().add(0, &Gauge::of(*bytes));
        }
        for ((gpu, _), gauge) in own.gpus.extract_if(.., |(_, metric), _| *metric == Metric::ProcessMemoryBytes) {
            process_memory.entry(gpu).or_default().add(gauge.samples, &gauge);
            earlier.insert(gpu, gauge.last);
        }
        self.process_memory = earlier;

        let busiest_ns = sum.overhead.busiest_thread_ns.max(own.overhead.busiest_thread_ns);
        sum.absorb(&own);
        sum.overhead.busiest_thread_ns = busiest_ns;
    }
}

/// What the processes of all captures held on one GPU in one interval.
#[derive(Default)]
struct GaugeSum {
    samples: u64,
    mean: f64,
    max: f64,
    last: f64,
}

impl GaugeSum {
    fn add(&mut self, samples: u64, gauge: &Gauge) {
        self.samples = self.samples.max(samples);
        (self.mean, self.max, self.last) = (self.mean + gauge.mean(), self.max + gauge.max, self.last + gauge.last);
    }

    /// Returns `None` if no capture had a sample.
    fn gauge(&self) -> Option<Gauge> {
        let Self { samples, mean, max, last } = *self;
        (samples != 0).then_some(Gauge { samples, sum: mean * samples as f64, max, last })
    }
}

fn middle(interval: &Interval) -> u64 {
    interval.start_ns.midpoint(interval.end_ns).min(interval.end_ns)
}

/// Returns the intervals from `start_ns` to `last_ns` of tracks that overlap. Each is as coarse as the coarsest that it
/// covers.
fn side_by_side(mut tracks: Vec<Track<'_>>, mut start_ns: u64, last_ns: u64) -> Vec<Interval> {
    let mut merged = Vec::new();
    while let Some(first_end_ns) = tracks.iter().filter_map(|track| Some(track.queue.front()?.end_ns)).min() {
        let begun = tracks.iter().filter_map(|track| track.queue.front()).filter(|next| middle(next) <= first_end_ns);
        let end_ns = begun.map(|next| next.end_ns).max().unwrap_or(first_end_ns).max(start_ns);
        let (mut sum, mut process_memory) = (Interval { start_ns, ..Interval::default() }, BTreeMap::new());
        tracks.iter_mut().for_each(|track| track.add_to(&mut sum, end_ns, &mut process_memory));
        let gauges =
            process_memory.iter().filter_map(|(gpu, it)| Some(((*gpu, Metric::ProcessMemoryBytes), it.gauge()?)));
        sum.gpus.extend(gauges);
        sum.end_ns = if tracks.iter().all(|track| track.queue.is_empty()) { last_ns } else { end_ns };
        start_ns = sum.end_ns;
        merged.push(sum);
    }
    merged
}
