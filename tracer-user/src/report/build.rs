//! Builds a report from a recording, by asking each topic for its rows.

use std::cmp::Reverse;

use super::{
    Events, GpuTiming, Leak, Memory, Overhead, Process, Quality, Ranks, Report, Run, StackCache, StreamCaptures,
    Suppressions, contents::SCHEMA, findings::findings,
};
use crate::{
    model::Recording,
    topics::{
        calls::rows::{call_stacks, call_stacks_by_line, calls, slow::slow_calls},
        census::rows::census,
        collectives::rows::collectives,
        communicators::rows::communicators,
        copies::rows::{copies, transfers},
        devices::rows::{gpus, ordinals::cuda_devices, reconciliation::reconciliation},
        failures::rows::{bad_frees, out_of_memory, retries_note},
        faults::rows::page_faults,
        gaps::rows::{gaps, longest_gaps, single_gaps},
        handles::rows::handles,
        hidden_waits::rows::hidden_waits,
        kernels::rows::{graphs::graphs, kernels, totals::kernel_totals},
        memory::rows::{
            by_place::{address_duplicates, join_duplicates, tensors_and_rows},
            churn::{churn, peak},
            leaks::{leak_summary, leaks},
            ledgers,
            scan::scans,
        },
        pools::rows::{pools, virtual_memory},
        processes::rows::{
            counters::{load_average, process_counters},
            shares::shares,
        },
        profile::rows::{gap_stacks, profile},
        regions::rows::{
            holders_by_region,
            marks::{grown_since_mark, marks},
            regions,
            tree::tree,
            waits::{in_flight, waits},
        },
        sampling::errors::{mark, mark_sites},
        steps::rows::steps,
        tensors::rows::{are_untraced, ledgers::tensor_ledgers},
        threads::rows::threads,
    },
};

impl Report {
    /// Builds the report of a finished run, with only the built-in suppressions.
    pub fn new(recording: &Recording) -> Self {
        Self::suppressing(recording, &Suppressions::default())
    }

    /// Builds the report of a finished run. A run with no recorded ending was cut short, and so is incomplete.
    pub fn suppressing(recording: &Recording, suppressions: &Suppressions) -> Self {
        let stacks = &mut StackCache::for_one_report(suppressions.clone());
        Self {
            reconciliation: reconciliation(recording, true),
            process_counters: process_counters(recording, true),
            ..Self::finished(recording, stacks).with_every_site(recording, stacks)
        }
    }

    /// Builds a report with only what [`write_summary`](super::write_summary) shows.
    pub(crate) fn for_summary(recording: &Recording, suppressions: &Suppressions) -> Self {
        Self::finished(recording, &mut StackCache::for_summary(suppressions.clone()))
    }

    fn finished(recording: &Recording, stacks: &mut StackCache) -> Self {
        let mut report = Self::saved(recording, stacks);
        let unused = stacks.suppressions.unused([&report]);
        report.quality.notes.extend(unused);
        // The rows are large, and this sort moves each only once. It is stable, so ties stay in the order of their sites.
        for rows in [&mut report.leaks].into_iter().chain(&mut report.by_place).chain(&mut report.by_line) {
            rows.sort_by_cached_key(|leak| Reverse((leak.bytes, leak.blocks)));
        }
        report
    }

    /// Builds the report of a run that goes on, with only what the UI shows. With the same `stacks` each time, only new
    /// stacks are expanded.
    pub fn live(recording: &Recording, stacks: &mut StackCache) -> Self {
        Self { is_live: true, ..Self::build(recording, stacks, false) }
    }

    /// Builds what [`Self::live`] does, for a run that is over.
    pub fn saved(recording: &Recording, stacks: &mut StackCache) -> Self {
        Self::build(recording, stacks, recording.meta.run.ending.is_none())
    }

    /// Adds to [`Self::live`] the tables that have a row for every site or stack.
    pub fn with_every_site(mut self, recording: &Recording, stacks: &mut StackCache) -> Self {
        let (mut churn, mut peak) = (churn(recording, stacks), peak(recording, stacks));
        self.tensors.iter_mut().for_each(|tensors| tensors.take_from(&mut churn, &mut peak));
        let (since_mark, region_holders) = (grown_since_mark(recording, stacks), holders_by_region(recording, stacks));
        let call_stacks = call_stacks(recording, stacks);
        let profile = profile(recording, stacks);
        let gap_stacks = gap_stacks(recording, &profile, stacks);
        let mut report = Self { gap_stacks, profile, churn, peak, call_stacks, since_mark, region_holders, ..self };
        mark_sites(recording, &mut report);
        Self { calls_by_line: call_stacks_by_line(&report.call_stacks), ..report }
    }

    fn build(recording: &Recording, stacks: &mut StackCache, cut_short: bool) -> Self {
        stacks.update(&recording.tables);
        let calls = calls(recording);
        let copies = copies(recording);
        let (mut leaks, suppressed) = leaks(recording, stacks);
        leaks.sort_by_cached_key(Leak::urgency);
        let cuda_devices = cuda_devices(recording);
        let (tensors, by_place) = tensors_and_rows(recording, &mut leaks, &cuda_devices, stacks);
        let (handles, suppressed_handles) = handles(recording, stacks);
        let kernels = kernels(recording, stacks);
        let single_gaps = single_gaps(recording, stacks);
        let mut report = Self {
            schema: SCHEMA,
            run: Run::new(recording),
            processes: recording.meta.processes.values().cloned().map(Process::new).collect(),
            children: recording.meta.children.clone(),
            ranks: Ranks::new(recording),
            quality: Quality::new(recording, cut_short, &calls, &copies, &leaks),
            findings: Vec::new(),
            sampling: None,
            slow_calls: slow_calls(recording, &calls, stacks),
            calls,
            copies,
            transfers: transfers(recording, stacks),
            kernel_totals: kernel_totals(&kernels),
            kernels,
            stream_captures: StreamCaptures::new(recording),
            graphs: graphs(recording),
            gpu_timing: GpuTiming::new(recording, stacks),
            memory: Memory::new(recording),
            ledgers: ledgers(recording),
            pools: pools(recording),
            virtual_memory: virtual_memory(recording),
            out_of_memory: out_of_memory(recording, stacks),
            bad_frees: bad_frees(recording, stacks),
            scans: scans(recording),
            leak_summary: leak_summary(&leaks),
            suppressed,
            has_untraced_tensors: are_untraced(recording, &leaks),
            tensor_ledgers: tensor_ledgers(recording, by_place.as_deref().unwrap_or(&leaks)),
            leaks,
            handles,
            suppressed_handles,
            shares: shares(recording, tensors.as_ref()),
            tensors,
            by_place,
            by_line: None,
            calls_by_line: None,
            churn: Vec::new(),
            peak: Vec::new(),
            call_stacks: Vec::new(),
            tree: tree(recording),
            regions: regions(recording),
            waits: waits(recording),
            in_flight: in_flight(recording, stacks),
            threads: threads(recording, stacks),
            communicators: communicators(recording),
            census: census(recording),
            gaps: gaps(recording, stacks),
            longest_gaps: longest_gaps(&single_gaps),
            hidden_waits: hidden_waits(recording, stacks),
            steps: steps(recording, &single_gaps),
            collectives: collectives(recording),
            profile: Vec::new(),
            gap_stacks: Vec::new(),
            has_profile: !recording.total.profile.totals.is_empty(),
            page_faults: page_faults(recording, stacks),
            marks: marks(recording, stacks),
            gpus: gpus(recording),
            nvml_absent: recording.meta.nvml_absent.clone(),
            cuda_devices,
            reconciliation: reconciliation(recording, false),
            process_counters: process_counters(recording, false),
            load_average: load_average(recording),
            overhead: Overhead::new(recording),
            events: Events::new(recording),
            all_frames: false,
            is_live: false,
            since_mark: Vec::new(),
            region_holders: Default::default(),
            intervals: recording.intervals.clone(),
            pids: recording.meta.processes.iter().map(|(id, process)| (*id, process.pid)).collect(),
        };
        if let Some(timing) = &report.gpu_timing {
            report.quality.notes.extend(timing.annotate(recording, &mut report.kernels));
        }
        report.quality.notes.extend(retries_note(recording, stacks));
        mark(recording, &mut report);
        report.findings = findings(recording, &report, stacks);
        let duplicates = address_duplicates(report.place_rows());
        if !duplicates.is_empty() {
            // A copy of the rows of very many stacks is large, so a summary does without one.
            let rows = match stacks.is_for_summary {
                true => report.by_place.as_mut().unwrap_or(&mut report.leaks),
                false => report.by_line.insert(report.place_rows().to_vec()),
            };
            join_duplicates(recording, rows, duplicates);
        }
        report
    }
}
