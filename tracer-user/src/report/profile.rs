//! Attributes bytes or time to stacks. Flame graphs, folded stacks and pprof profiles are made from these samples.

pub mod flame;

use std::collections::BTreeMap;

use super::{Class, HOST_TIME, Leak, Origin, Report, Stack, Tensors};
use crate::{probes::api::Space, target::Pid, text, topics::profile::rows::Sampled};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Measure {
    /// Bytes still allocated at the end
    #[default]
    Outstanding,
    /// Bytes that the program never freed: the outstanding ones, and those that went with a reset or a context
    Unfreed,
    /// Bytes held when each space was at its peak
    Peak,
    /// Bytes allocated over the run
    Allocated,
    /// Nanoseconds in calls, on the host
    Time,
    /// Nanoseconds on a CPU, by the samples of --profile
    Cpu,
    /// Nanoseconds asleep or preempted, by the samples of --profile
    OffCpu,
    /// Nanoseconds in the gaps between CUDA calls
    Gaps,
}

/// What one stack's calls of one function add to a measure.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample<'a> {
    pub pid: Option<Pid>,
    /// This is `None` for time.
    pub space: Option<Space>,
    pub device: Option<u32>,
    pub class: Option<Class>,
    pub function: &'a str,
    pub stack: Option<&'a Stack>,
    /// Bytes or nanoseconds.
    pub value: u64,
    /// Blocks or calls.
    pub count: u64,
}

impl Measure {
    pub fn title(self) -> &'static str {
        match self {
            Self::Outstanding => "Outstanding bytes",
            Self::Unfreed => "Bytes never freed",
            Self::Peak => "Bytes at the peak",
            Self::Allocated => "Bytes allocated",
            Self::Time => "Time in calls",
            Self::Cpu => "Time on a CPU",
            Self::OffCpu => "Time off the CPU",
            Self::Gaps => "Time in gaps",
        }
    }

    /// Whether it is in nanoseconds, and not in bytes.
    pub(crate) fn is_time(self) -> bool {
        matches!(self, Self::Time | Self::Cpu | Self::OffCpu | Self::Gaps)
    }

    /// Returns the rows behind the samples of a measure that comes from looks at threads, in the same order.
    pub(crate) fn sampled(self, report: &Report) -> impl Iterator<Item = &Sampled> {
        let rows = if self == Self::Gaps { &report.gap_stacks } else { &report.profile };
        rows.iter().filter(move |row| self == Self::Gaps || row.on_cpu == (self == Self::Cpu))
    }

    pub fn value_text(self, value: u64) -> String {
        if self.is_time() { text::duration(value) } else { text::bytes(value) }
    }

    /// Returns what [`Sample::count`] counts.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Time => "call",
            Self::Cpu | Self::OffCpu | Self::Gaps => "sample",
            _ => "block",
        }
    }

    /// Says whether the report has this measure. Without return probes there is neither a ledger nor a latency.
    pub fn is_known(self, report: &Report) -> bool {
        match self {
            Self::Time => report.calls.is_empty() || report.calls.iter().any(|call| call.total_ns.is_some()),
            Self::Cpu | Self::OffCpu => report.has_profile,
            Self::Gaps => !report.gaps.is_empty(),
            _ => report.memory.spaces().any(|(_, usage)| usage.is_some()),
        }
    }

    /// Returns the samples of one space, or of all but the tensors, which lie inside device memory. The report must not
    /// be a live one.
    pub fn samples(self, report: &Report, space: Option<Space>) -> Vec<Sample<'_>> {
        let tensors = report.tensors.as_ref().filter(|_| space == Some(Space::Tensor));
        let mut samples = match self {
            Self::Outstanding | Self::Unfreed => {
                let rows = tensors.into_iter().flat_map(Tensors::stacks).chain(&report.leaks);
                rows.filter(|leak| self == Self::Unfreed || leak.released_by.is_none()).map(Sample::from).collect()
            }
            Self::Peak => {
                let rows = tensors.into_iter().flat_map(|it| &it.peak_by_stack).chain(&report.peak);
                rows.map(|row| of_site(&row.origin, row.bytes, row.blocks)).collect()
            }
            Self::Allocated => {
                let rows = tensors.into_iter().flat_map(|it| &it.churn_by_stack).chain(&report.churn);
                rows.map(|row| of_site(&row.origin, row.bytes_allocated, row.allocs)).collect()
            }
            Self::Time => time(report),
            Self::Cpu | Self::OffCpu | Self::Gaps => self.sampled(report).map(Sample::from).collect(),
        };
        samples.retain(|sample| space.is_none() || sample.space.is_none() || sample.space == space);
        samples
    }

    /// Returns the caveats of this measure, beyond the report's own notes.
    pub fn caveats(self, report: &Report) -> Vec<String> {
        let mut caveats = Vec::new();
        match self {
            Self::Outstanding | Self::Unfreed => {
                let released = report.leaks.iter().filter(|leak| leak.released_by.is_some());
                if let (Self::Outstanding, bytes @ 1..) =
                    (self, released.map(|leak| leak.bytes).fold(0, u64::saturating_add))
                {
                    caveats.push(format!(
                        "Not outstanding: {} that the program never freed, but that went with a reset, a context or \
                         an exec. It is among the bytes never freed (--measure unfreed).",
                        text::bytes(bytes)
                    ));
                }
                caveats.extend(report.suppressed.iter().map(|row| format!("Suppressed: {}.", row.text())));
            }
            Self::Peak => caveats.push("Each space has its own peak, so their sum may never have been held.".into()),
            Self::Allocated => {}
            Self::Gaps if !report.has_profile => caveats.push(
                "Each gap has one stack for each of its causes and lines, which counts as one sample. --profile has them all."
                    .into(),
            ),
            Self::Cpu | Self::OffCpu | Self::Gaps => {
                caveats.push("Sampled times are estimates, and those of all threads are added up.".into())
            }
            Self::Time => {
                caveats.push(HOST_TIME.into());
                if time(report).iter().any(|sample| sample.stack.is_none() && sample.count > 0) {
                    caveats.push(
                        "Failed allocations have no stack here, and other calls have one only with --stacks all."
                            .into(),
                    );
                }
            }
        }
        if !self.is_time() && report.processes.iter().any(|process| process.is_late(&report.run)) {
            caveats.push("Blocks from before the attach are not known.".into());
        }
        caveats
    }
}

impl<'a> From<&'a Leak> for Sample<'a> {
    fn from(leak: &'a Leak) -> Self {
        Self {
            pid: leak.pid,
            space: Some(leak.space),
            device: leak.device,
            class: Some(leak.class),
            function: &leak.allocator,
            stack: leak.stack.as_deref(),
            value: leak.bytes,
            count: leak.blocks,
        }
    }
}

impl<'a> From<&'a Sampled> for Sample<'a> {
    fn from(row: &'a Sampled) -> Self {
        let (function, stack) = (row.cause.frame_name(), row.stack.as_deref());
        Self { pid: row.pid, function, stack, value: row.total_ns, count: row.count, ..Self::default() }
    }
}

fn of_site(origin: &Origin, value: u64, count: u64) -> Sample<'_> {
    let (pid, device, stack) = (origin.pid, origin.device, origin.stack.as_deref());
    Sample { pid, space: Some(origin.space), device, class: None, function: &origin.allocator, stack, value, count }
}

/// Returns the samples of time. Those of each function add up to its `total_ns`: what no stack accounts for is a sample
/// without one.
fn time(report: &Report) -> Vec<Sample<'_>> {
    let mut left = BTreeMap::<&str, (u64, u64)>::new();
    for call in &report.calls {
        if let Some(total_ns) = call.total_ns {
            let (ns, count) = left.entry(&call.name).or_default();
            (*ns, *count) = (ns.saturating_add(total_ns), count.saturating_add(call.count));
        }
    }
    let calls = report.call_stacks.iter().filter_map(|row| {
        let (pid, stack, count) = (row.pid, row.stack.as_deref(), row.count);
        Some(Sample { pid, function: &row.name, stack, value: row.total_ns?, count, ..Sample::default() })
    });
    let allocations = report.churn.iter().filter(|row| row.origin.stack.is_some()).filter_map(|row| {
        Some(Sample { space: None, device: None, ..of_site(&row.origin, row.allocs_ns?, row.allocs) })
    });
    let claims = calls.chain(allocations).filter_map(|sample| {
        let (ns, count) = left.get_mut(sample.function)?;
        let sample = Sample { value: sample.value.min(*ns), count: sample.count.min(*count), ..sample };
        (*ns, *count) = (*ns - sample.value, *count - sample.count);
        Some(sample)
    });
    let mut samples: Vec<_> = claims.collect();
    let rest = left.into_iter().filter(|(_, rest)| *rest != (0, 0));
    samples.extend(rest.map(|(function, (value, count))| Sample { function, value, count, ..Sample::default() }));
    samples
}

impl Sample<'_> {
    /// Returns the name that stands in for the outer frames, if those are missing.
    pub fn missing_text(&self) -> Option<&'static str> {
        match self.stack {
            // A site's time is counted without the probes' share, which is left over when every call has a stack.
            None if self.count == 0 && self.space.is_none() => Some("[probe overhead]"),
            None => Some("[no stack]"),
            Some(stack) => stack.cut.map(|_| "[stack cut short]"),
        }
    }
}
