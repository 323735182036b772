//! The samples of `--profile` by stack, and by line.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use serde::Serialize;

use crate::{
    model::{Recording, merge_fields},
    report::{Place, Stack, StackCache, joined, pid},
    symbols::Cut,
    target::Pid,
    topics::gaps::saved::Cause,
};

#[derive(Clone, Debug, Serialize)]
pub struct Sampled {
    pub pid: Option<Pid>,
    /// It is `None` for the samples of several threads.
    pub tid: Option<u32>,
    pub cause: Cause,
    pub on_cpu: bool,
    pub in_gap: bool,
    pub count: u64,
    pub total_ns: u64,
    pub place: Option<Arc<Place>>,
    pub stack: Option<Arc<Stack>>,
    pub stack_end: Option<Cut>,
}

/// The row with the most time comes first.
pub fn profile(recording: &Recording, stacks: &mut StackCache) -> Vec<Sampled> {
    let rows = recording.total.profile.totals.iter().map(|(key, samples)| {
        let stack = stacks.of(recording, key.stack);
        Sampled {
            pid: pid(recording, key.process),
            tid: key.thread,
            cause: key.cause,
            on_cpu: key.is_on_cpu,
            in_gap: key.is_in_gap,
            count: samples.count,
            total_ns: samples.total_ns,
            place: stack.as_ref().and_then(|it| it.place.clone()),
            stack_end: stack.as_ref().and_then(|it| it.cut),
            stack,
        }
    });
    let key = |it: &Sampled| {
        Some((it.pid, it.tid, it.cause, it.on_cpu, it.in_gap, it.stack.as_ref().map(|it| it.lines_hash)))
    };
    let mut rows = joined(rows, key, |sum, row| {
        merge_fields!(sum, row: count, total_ns; ..);
    });
    rows.sort_by_key(|row| Reverse(row.total_ns));
    rows
}

/// Returns the stacks in gaps: those of a process's profile if it has one, or else the one that each total of gaps keeps.
pub fn gap_stacks(recording: &Recording, profile: &[Sampled], stacks: &mut StackCache) -> Vec<Sampled> {
    let profiled: BTreeSet<_> = recording.total.profile.totals.keys().map(|key| key.process).collect();
    let others = recording.total.gaps.totals.iter().filter(|(key, _)| !profiled.contains(&key.process));
    let rows = others.map(|(key, totals)| Sampled {
        pid: pid(recording, key.process),
        tid: key.thread,
        cause: key.doing.cause,
        on_cpu: key.doing.cause == Cause::Cpu,
        in_gap: true,
        count: totals.count,
        total_ns: totals.total_ns,
        place: None,
        stack: stacks.of(recording, key.doing.stack),
        stack_end: None,
    });
    profile.iter().filter(|row| row.in_gap).cloned().chain(rows).collect()
}

/// The samples of one line, over all threads of a process.
#[derive(Clone)]
pub struct Line {
    /// The row with the most time.
    pub first: Sampled,
    pub on_cpu_ns: u64,
    pub off_cpu_ns: u64,
    pub in_gaps_ns: u64,
}

/// The line with the most time on a CPU or in gaps comes first. Idle threads would otherwise lead.
pub fn by_line(rows: &[Sampled]) -> Vec<Line> {
    let lines = rows.iter().map(|row| {
        let [on_cpu_ns, off_cpu_ns, in_gaps_ns] =
            [row.on_cpu, !row.on_cpu, row.in_gap].map(|it| u64::from(it) * row.total_ns);
        Line { first: row.clone(), on_cpu_ns, off_cpu_ns, in_gaps_ns }
    });
    let mut lines = joined(
        lines,
        |line| Some((line.first.pid, line.first.place.clone())),
        |sum, line| {
            merge_fields!(sum, line: on_cpu_ns, off_cpu_ns, in_gaps_ns; ..);
        },
    );
    lines.sort_by_key(|line| Reverse((line.on_cpu_ns.max(line.in_gaps_ns), line.off_cpu_ns)));
    lines
}
