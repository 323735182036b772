//! What the metrics of a node are made from: its jobs' recordings, NVML's samples, and the totals of jobs that have ended.
//!
//! A scrape locks each recording in turn. Collection only queues deltas for those, so it never waits for one.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use crate::{
    collect::now_ns,
    model::{Fold, Recording, Run},
    mutex::lock,
    report::{Report, StackCache, Suppressions},
    samplers::GpuEvent,
    serve::{
        exposition::{Labels, Page},
        jobs, metrics,
    },
    session::Remote,
};

/// The metrics of the node that are the largest of its jobs'. Other metrics are their sum, except for `complete`.
const LARGEST: [&str; 5] =
    ["missed_calls", "overhead_ratio", "calls_error_ratio", "job_calls_error_ratio", "job_missed_calls"];

pub struct Board {
    suppressions: Suppressions,
    jobs: Mutex<BTreeMap<u64, Arc<Listed>>>,
    /// The counters of the jobs that have ended. It is locked while a page is made, so that no job is on it twice.
    retired: Mutex<Page>,
    devices: Mutex<Devices>,
}

struct Listed {
    labels: Labels,
    remote: Remote,
    stacks: Mutex<StackCache>,
}

/// A run without processes, which has NVML's samples alone.
struct Devices {
    fold: Fold,
    recording: Recording,
    /// What a job that starts now must be told first.
    introduction: Option<GpuEvent>,
}

fn join(name: &str, one: f64, other: f64) -> f64 {
    match name {
        "complete" => one.min(other),
        _ if LARGEST.contains(&name) => one.max(other),
        _ => one + other,
    }
}

impl Listed {
    /// Returns its share of the node's metrics, and its own.
    fn pages(&self) -> (Page, Page) {
        let running = lock(&self.remote.status).followed.clone();
        let (mut stacks, recording) = (lock(&self.stacks), lock(&self.remote.recording));
        let report = Report::live(&recording, &mut stacks);
        let mut shared = metrics::page(&report);
        let is_the_nodes = |name: &str| match name {
            "elapsed_seconds" | "sampled" => true,
            _ => name.starts_with("gpu_") && name != "gpu_process_memory_bytes",
        };
        shared.families.retain(|family| !is_the_nodes(&family.name));
        (shared, jobs::page(&recording, &report, &self.labels, &running))
    }
}

impl Board {
    pub fn new(suppressions: Suppressions, is_sampled: bool) -> Self {
        let fold = Fold::new(Run { is_sampled, ..Run::default() }, now_ns());
        let devices = Mutex::new(Devices { fold, recording: Recording::default(), introduction: None });
        let board = Self { suppressions, jobs: Mutex::default(), retired: Mutex::default(), devices };
        board.tick();
        board
    }

    pub fn add(&self, number: u64, labels: Labels, remote: Remote) {
        let (devices, stacks) = (lock(&self.devices), Mutex::new(StackCache::new(self.suppressions.clone())));
        devices.introduction.iter().for_each(|event| (remote.on_gpu_event)(event.clone()));
        lock(&self.jobs).insert(number, Arc::new(Listed { labels, remote, stacks }));
    }

    /// Forgets a job that has ended, but for what it has added to the node's counters.
    pub fn retire(&self, number: u64) {
        let mut retired = lock(&self.retired);
        let Some(job) = lock(&self.jobs).remove(&number) else { return };
        let (mut page, _) = job.pages();
        page.families.retain(|family| !family.is_gauge() || family.name == "processes");
        retired.absorb(page, join);
    }

    /// Passes one of NVML's events on to every job.
    pub fn gpu(&self, event: GpuEvent) {
        let mut devices = lock(&self.devices);
        lock(&self.jobs).values().for_each(|job| (job.remote.on_gpu_event)(event.clone()));
        let has_devices = matches!(devices.introduction, Some(GpuEvent::Devices(_)));
        if matches!(event, GpuEvent::Devices(_)) || (matches!(event, GpuEvent::Absent(_)) && !has_devices) {
            devices.introduction = Some(event.clone());
        }
        devices.fold.gpu(event);
    }

    /// Ends an interval of the devices' samples.
    pub fn tick(&self) {
        let Devices { fold, recording, .. } = &mut *lock(&self.devices);
        recording.apply(fold.tick(now_ns()));
    }

    pub fn page(&self) -> Page {
        let mut page = metrics::page(&Report::live(&lock(&self.devices).recording, &mut StackCache::default()));
        let retired = lock(&self.retired);
        page.absorb(retired.clone(), join);
        let jobs: Vec<_> = lock(&self.jobs).values().cloned().collect();
        page.single("jobs", "Jobs that are being traced.", Some(jobs.len() as f64));
        for (shared, own) in jobs.iter().map(|job| job.pages()) {
            page.absorb(shared, join);
            page.absorb(own, join);
        }
        page
    }
}
