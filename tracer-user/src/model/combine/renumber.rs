//! Gives everything in a recording new ids and times, and leaves out what belongs to a process that gets none.
//!
//! The structs at the top are taken apart field by field, so that a new field does not compile until it is dealt with.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    collect::event::KernelId,
    model::{
        AllocatorStats, Amount, BadFreeKind, CallStats, Caller, Counters, Function, FunctionId, GpuKey, GpuSpan,
        GpuStats, GpuTiming, GpuWork, GraphWork, Holdings, Incidents, Interval, KernelFacts, LaunchKey, Launches,
        LedgerKey, Mark, Meta, OpenCall, OpenRegion, OutOfMemoryEvent, Recording, RefusedFree, RegionId, RegionTables,
        Repeated, Residency, ScanSummary, Shutdown, SingleCall, SingleCalls, Site, SiteId, SlowCall, Span, Tables,
        TaskKey, TaskStats, TensorFailure, TensorHolder, TimeSpent, Totals, Traffic, TransferKey, Transfers, Underway,
        Waited, meta::Source,
    },
    probes::api::Direction,
    symbols::{Location, LocationId, Stack, StackId},
    target::ProcessId,
};

/// An id that is in none of the maps, those of processes aside, stays as it is.
#[derive(Default)]
pub struct Numbers {
    pub processes: BTreeMap<ProcessId, ProcessId>,
    pub kernels: BTreeMap<KernelId, KernelId>,
    pub functions: BTreeMap<FunctionId, FunctionId>,
    pub regions: BTreeMap<RegionId, RegionId>,
    pub gpus: BTreeMap<u32, u32>,
    /// This and the next three are added.
    pub locations: u32,
    pub stacks: u32,
    pub sites: u32,
    pub time_ns: u64,
}

impl Numbers {
    fn time(&self, ns: u64) -> u64 {
        ns.saturating_add(self.time_ns)
    }

    fn gpu(&self, index: u32) -> u32 {
        self.gpus.get(&index).copied().unwrap_or(index)
    }

    fn by_gpu<T: Clone>(&self, values: &BTreeMap<u32, T>) -> BTreeMap<u32, T> {
        values.iter().map(|(index, value)| (self.gpu(*index), value.clone())).collect()
    }

    fn map<K: Renumber + Ord, V: Renumber>(&self, entries: &BTreeMap<K, V>) -> BTreeMap<K, V> {
        entries.iter().filter_map(|(key, value)| Some((key.renumber(self)?, value.renumber(self)?))).collect()
    }

    fn list<T: Renumber>(&self, items: &[T]) -> Vec<T> {
        items.iter().filter_map(|item| item.renumber(self)).collect()
    }

    pub fn recording(&self, recording: &Recording) -> Recording {
        self.recording_with(recording, &recording.calls)
    }

    /// Takes `calls` in place of the recording's own single calls.
    pub fn recording_with(&self, recording: &Recording, calls: &SingleCalls) -> Recording {
        let Recording { meta, tables, intervals, total, gpu_spans, calls: _ } = recording;
        Recording {
            meta: self.meta(meta),
            tables: self.tables(tables),
            intervals: intervals.iter().map(|interval| Arc::new(self.interval(interval))).collect(),
            total: self.interval(total),
            gpu_spans: self.list(gpu_spans),
            calls: calls.filter_map(|call| call.renumber(self)),
        }
    }

    fn meta(&self, meta: &Meta) -> Meta {
        let mut meta = meta.clone();
        let Meta { processes, gpus, shed, scans, combined, run: _, children: _, nvml_absent: _, notes: _ } = &mut meta;
        *processes =
            std::mem::take(processes).into_iter().filter_map(|(id, it)| Some((id.renumber(self)?, it))).collect();
        gpus.iter_mut().for_each(|gpu| gpu.index = self.gpu(gpu.index));
        shed.iter_mut().for_each(|shed| shed.at_ns = self.time(shed.at_ns));
        *scans = self.map(scans);
        combined.sources = self.map(&combined.sources);
        meta
    }

    fn tables(&self, tables: &Tables) -> Tables {
        let RegionTables { paths, sites, spans, underway, marks } = &tables.regions;
        let paths = paths.iter().filter_map(|(id, region)| {
            Some((id.renumber(self)?, crate::model::Region { parent: region.parent.renumber(self)?, ..region.clone() }))
        });
        Tables {
            locations: self.map(&tables.locations),
            stacks: self.map(&tables.stacks),
            kernels: self.map(&tables.kernels),
            kernel_facts: self.map(&tables.kernel_facts),
            functions: self.map(&tables.functions),
            sites: self.map(&tables.sites),
            ledgers: self.map(&tables.ledgers),
            spaces: tables.spaces.clone(),
            regions: RegionTables {
                paths: paths.collect(),
                sites: self.map(sites),
                spans: self.map(spans),
                underway: self.map(underway),
                marks: self.map(marks),
            },
        }
    }

    fn interval(&self, interval: &Interval) -> Interval {
        let Incidents { out_of_memory, bad_frees, tensor_failures, failed_calls } = &interval.incidents;
        let GpuTiming { work, lost } = &interval.gpu_timing;
        Interval {
            start_ns: self.time(interval.start_ns),
            end_ns: self.time(interval.end_ns),
            calls: self.map(&interval.calls),
            call_stacks: self.map(&interval.call_stacks),
            copies: self.map(&interval.copies),
            transfers: self.map(&interval.transfers),
            holdings: self.map(&interval.holdings),
            incidents: Incidents {
                out_of_memory: self.map(out_of_memory),
                bad_frees: self.map(bad_frees),
                tensor_failures: self.map(tensor_failures),
                failed_calls: self.map(failed_calls),
            },
            handles: self.map(&interval.handles),
            allocators: self.map(&interval.allocators),
            launches: self.map(&interval.launches),
            graphs: self.map(&interval.graphs),
            tasks: self.map(&interval.tasks),
            waits: self.map(&interval.waits),
            residency: self.map(&interval.residency),
            slow_calls: self.map(&interval.slow_calls),
            counters: self.map(&interval.counters),
            gpu_timing: GpuTiming { work: self.map(work), lost: self.map(lost) },
            gpus: interval.gpus.iter().map(|((gpu, metric), gauge)| ((self.gpu(*gpu), *metric), *gauge)).collect(),
            memory: interval.memory.clone(),
            load: interval.load,
            machine_loads: interval.machine_loads.clone(),
            untraced_ns: interval.untraced_ns,
            region_counts: interval.region_counts,
            quality: interval.quality.clone(),
            overhead: interval.overhead,
        }
    }
}

trait Renumber: Sized {
    /// `None` if it belongs to a process that is left out.
    fn renumber(&self, numbers: &Numbers) -> Option<Self>;
}

/// Each row is a type, and what a value of it becomes.
macro_rules! renumber {
    ($($type:ty: |$it:ident, $numbers:ident| $new:expr;)+) => {
        $(impl Renumber for $type {
            fn renumber(&self, $numbers: &Numbers) -> Option<Self> {
                let $it = self;
                Some($new)
            }
        })+
    };
}

/// Each row is a struct, its fields that hold ids, and those that hold times.
macro_rules! renumber_fields {
    ($($type:ty: [$($ids:ident),*] [$($times:ident),*];)+) => {
        renumber! { $($type: |it, numbers| {
            let mut new = it.clone();
            $(new.$ids = it.$ids.renumber(numbers)?;)*
            $(new.$times = numbers.time(it.$times);)*
            new
        };)+ }
    };
}

macro_rules! unchanged {
    ($($type:ty),+) => { renumber! { $($type: |it, _numbers| it.clone();)+ } };
}

unchanged!(u32, u64, String, Function, Direction, Location, BadFreeKind, Amount, Totals, CallStats, TimeSpent);
unchanged!(Traffic, Transfers, Holdings, Launches, GraphWork, TaskStats, Waited, Counters, GpuStats);
unchanged!(i32, crate::model::HandleStats);

renumber_fields! {
    crate::model::HandleSite: [caller] [];
    Stack: [locations] [];
    KernelFacts: [stack] [];
    LedgerKey: [process] [];
    LaunchKey: [process, kernel] [];
    TransferKey: [process, stack] [];
    Caller: [process, stack] [];
    OutOfMemoryEvent: [holders] [];
    TensorFailure: [stack, holders] [];
    TensorHolder: [site] [];
    Repeated<TensorFailure>: [last] [first_ns, last_ns];
    TaskKey: [process, region] [];
    GpuKey: [process, work, stack, launched] [];
    ScanSummary: [process] [at_ns];
    SingleCall: [process, function, stack, region] [start_ns];
    Span: [process, region] [start_ns];
    Underway: [calls, regions] [];
    OpenCall: [stack, region] [];
    OpenRegion: [region] [start_ns];
    Repeated<OutOfMemoryEvent>: [last] [first_ns, last_ns];
    Repeated<RefusedFree>: [last] [first_ns, last_ns];
}

renumber! {
    ProcessId: |id, numbers| *numbers.processes.get(id)?;
    KernelId: |id, numbers| *numbers.kernels.get(id).unwrap_or(id);
    FunctionId: |id, numbers| *numbers.functions.get(id).unwrap_or(id);
    RegionId: |id, numbers| *numbers.regions.get(id).unwrap_or(id);
    LocationId: |id, numbers| LocationId(id.0.saturating_add(numbers.locations));
    StackId: |id, numbers| StackId(id.0.saturating_add(numbers.stacks));
    SiteId: |id, numbers| SiteId(id.0.saturating_add(numbers.sites));
    Source: |it, numbers| Source {
        start_ns: numbers.time(it.start_ns),
        gpus: it.gpus.iter().map(|index| numbers.gpu(*index)).collect(),
    };
    Mark: |mark, numbers| Mark { at_ns: numbers.time(mark.at_ns), sites: numbers.map(&mark.sites) };
    Site: |site, numbers| Site {
        ledger: site.ledger.renumber(numbers)?,
        stack: site.stack.renumber(numbers)?,
        oldest_ns: site.oldest_ns.map(|ns| numbers.time(ns)),
        history: site.history.later_by(numbers.time_ns),
        shutdown: site.shutdown.renumber(numbers)?,
        ..site.clone()
    };
    Shutdown: |it, numbers| Shutdown {
        at_ns: numbers.time(it.at_ns),
        oldest_ns: it.oldest_ns.map(|ns| numbers.time(ns)),
        ..*it
    };
    AllocatorStats: |it, numbers| AllocatorStats {
        shutdown: it.shutdown.map(|(ns, totals)| (numbers.time(ns), totals)),
        ..*it
    };
    RefusedFree: |free, numbers| RefusedFree {
        first_free: free.first_free.and_then(|(ns, stack)| Some((numbers.time(ns), stack.renumber(numbers)?))),
        ..*free
    };
    GpuWork: |work, numbers| match work {
        GpuWork::Kernel(kernel, shape) => GpuWork::Kernel(kernel.renumber(numbers)?, *shape),
        other => *other,
    };
    GpuSpan: |span, numbers| GpuSpan {
        process: span.process.renumber(numbers)?,
        work: span.work.renumber(numbers)?,
        start_ns: numbers.time(span.start_ns),
        launch: span.launch.map(|(thread, ns)| (thread, numbers.time(ns))),
        ..*span
    };
    Residency: |it, numbers| Residency {
        gpus: numbers.by_gpu(&it.gpus),
        silent_gpus: numbers.by_gpu(&it.silent_gpus),
        ..it.clone()
    };
    SlowCall: |call, numbers| SlowCall {
        start_ns: numbers.time(call.start_ns),
        stack: call.stack.renumber(numbers)?,
        gpus: numbers.by_gpu(&call.gpus),
        ..call.clone()
    };
}

impl<T: Renumber> Renumber for Option<T> {
    fn renumber(&self, numbers: &Numbers) -> Option<Self> {
        self.as_ref().map_or(Some(None), |value| value.renumber(numbers).map(Some))
    }
}

impl<T: Renumber> Renumber for Vec<T> {
    fn renumber(&self, numbers: &Numbers) -> Option<Self> {
        Some(numbers.list(self))
    }
}

impl<A: Renumber, B: Renumber> Renumber for (A, B) {
    fn renumber(&self, numbers: &Numbers) -> Option<Self> {
        Some((self.0.renumber(numbers)?, self.1.renumber(numbers)?))
    }
}

impl<A: Renumber, B: Renumber, C: Renumber> Renumber for (A, B, C) {
    fn renumber(&self, numbers: &Numbers) -> Option<Self> {
        Some((self.0.renumber(numbers)?, self.1.renumber(numbers)?, self.2.renumber(numbers)?))
    }
}
