//! Calls in flight, waits, regions, the task tree and marks.

use std::io;

use super::{Page, SEE_JSON, SEE_REPORT, nonzero};
use crate::{
    report::{InFlight, Region, Task, TaskKind, or_unknown, table},
    text::{self, bytes, count, duration},
};

const ROWS: usize = 20;
/// Calls in flight that are shown with their stack, and sites for each mark.
const FEW: usize = 5;
const TREE_ROWS: usize = 100;
const NAME_WIDTH: usize = 48;

fn time(ns: Option<u64>) -> String {
    or_unknown(ns, duration)
}

fn passes(ended: u64, open: u64) -> String {
    format!("{}{}", count(ended), nonzero(open, |open| format!(" +{} open", count(open))))
}

fn flight_text(call: &InFlight) -> String {
    let pid = or_unknown(call.pid, |pid| pid.to_string());
    let region = call.region.as_ref().map(|region| format!(", in {region}")).unwrap_or_default();
    let early = if call.before_attach { ", since before the attach" } else { "" };
    let (age, state) = (call.age_text(), call.state_text());
    format!(
        "{} for {age}, {state}: thread {} ({}) of pid {pid}{region}{early}",
        call.name, call.thread, call.thread_name
    )
}

impl Page<'_> {
    pub(super) fn in_flight(&mut self, with_stacks: bool) -> io::Result<()> {
        let calls = &self.report.in_flight;
        if calls.is_empty() {
            return Ok(());
        }
        self.heading("Calls in flight at the end (oldest first)")?;
        let shown = if with_stacks { ROWS } else { FEW };
        for (at, call) in calls.iter().take(shown).enumerate() {
            self.paragraph("  - ", &flight_text(call))?;
            if with_stacks && at < FEW {
                self.stack(call.stack.as_deref())?;
            } else if let Some(place) = call.stack.as_ref().and_then(|stack| stack.place()) {
                self.line(&format!("      at {}", place.brief()))?;
            }
        }
        self.more(calls.len(), shown, if with_stacks { SEE_JSON } else { SEE_REPORT })
    }

    pub(super) fn waits(&mut self) -> io::Result<()> {
        if self.report.waits.is_empty() {
            return Ok(());
        }
        self.heading("Waits (a long one that is awake is spinning)")?;
        let cells = self.report.waits.iter().map(|wait| {
            let [total, cpu, preempted, asleep] =
                [wait.total_ns, wait.cpu_ns, wait.preempted_ns, wait.asleep_ns].map(duration);
            let awake = or_unknown(wait.awake_percent(), text::percent);
            [wait.name.to_string(), count(wait.count), total, cpu, preempted, asleep, awake]
        });
        table::write(self.out, ["<function", "calls", "total", "on CPU", "preempted", "asleep", "awake"], cells)?;
        self.report.waits.iter().find_map(|wait| wait.caveat()).map_or(Ok(()), |caveat| self.paragraph("  ", caveat))
    }

    /// The regions of `--region`.
    pub(super) fn chosen_regions(&mut self) -> io::Result<()> {
        let chosen = self.report.regions.iter().filter(|region| region.kind == TaskKind::Function);
        self.region_times(&chosen.collect::<Vec<_>>(), SEE_REPORT)
    }

    fn region_times(&mut self, regions: &[&Region], advice: &str) -> io::Result<()> {
        if regions.is_empty() {
            return Ok(());
        }
        self.heading("Regions (each with the regions inside it)")?;
        let cells = regions.iter().take(ROWS).map(|region| {
            let timed = |text: String| if region.kind == TaskKind::Mark { String::new() } else { text };
            [
                text::elide(&region.name, NAME_WIDTH).into(),
                region.kind.name().into(),
                format!("{}{}", if region.partial { "≥" } else { "" }, passes(region.count, region.open)),
                timed(time(region.total_ns)),
                timed(time(region.durations.mean_ns)),
                timed(time(region.durations.max_ns)),
                timed(count(region.calls)),
                timed(time(region.calls_ns)),
            ]
        });
        table::write(self.out, ["<region", "<kind", "count", "total", "mean", "max", "CUDA calls", "in CUDA"], cells)?;
        self.more(regions.len(), ROWS, advice)
    }

    pub(super) fn regions(&mut self) -> io::Result<()> {
        let regions = &self.report.regions;
        self.region_times(&regions.iter().collect::<Vec<_>>(), SEE_JSON)?;
        let spaces =
            regions.iter().flat_map(|region| region.spaces().map(move |(space, memory)| (region, space, memory)));
        let mut rows: Vec<_> = spaces.filter(|(.., memory)| memory.allocs != 0).collect();
        if rows.is_empty() {
            return Ok(());
        }
        rows.sort_by_key(|(.., memory)| std::cmp::Reverse((memory.live_bytes, memory.bytes_allocated)));
        self.heading("Memory allocated in regions")?;
        let cells = rows.iter().take(ROWS).map(|(region, space, memory)| {
            [
                text::elide(&region.name, NAME_WIDTH).into(),
                space.name().into(),
                count(memory.allocs),
                bytes(memory.bytes_allocated),
                bytes(memory.bytes_freed),
                nonzero(memory.released_bytes, bytes),
                bytes(memory.live_bytes),
            ]
        });
        table::write(self.out, ["<region", "<space", "allocs", "allocated", "freed", "released", "still held"], cells)?;
        self.more(rows.len(), ROWS, SEE_JSON)
    }

    pub(super) fn tree(&mut self) -> io::Result<()> {
        let mut rows: Vec<_> = Task::outline(&self.report.tree).collect();
        let total = rows.len();
        if total == 0 {
            return Ok(());
        }
        self.heading("Task tree (host time; threads and processes merged by name)")?;
        // The nodes with least time go first, and each takes its children with it.
        let mut times: Vec<_> = rows.iter().map(|(_, task)| task.inclusive_ns).collect();
        times.sort_unstable_by(|one, other| other.cmp(one));
        let (least_ns, mut hidden_below) = (times.get(TREE_ROWS - 1).copied().flatten(), usize::MAX);
        rows.retain(|(depth, task)| {
            if *depth <= hidden_below {
                hidden_below = if task.inclusive_ns < least_ns { *depth } else { usize::MAX };
            }
            hidden_below == usize::MAX
        });
        rows.truncate(TREE_ROWS);
        let cells = rows.iter().map(|(depth, task)| {
            let own =
                |ns| if matches!(task.kind, TaskKind::Thread | TaskKind::Mark) { String::new() } else { time(ns) };
            let whole = |text: String| if task.kind == TaskKind::Mark { String::new() } else { text };
            [
                format!("{}{}", "  ".repeat(*depth), text::elide(&task.label(), NAME_WIDTH)),
                passes(task.count, task.open),
                whole(time(task.inclusive_ns)),
                own(task.exclusive_ns),
                own(task.durations.min_ns),
                own(task.durations.mean_ns),
                own(task.durations.max_ns),
                own(task.durations.stddev_ns),
                whole(or_unknown(task.share_percent, text::percent)),
            ]
        });
        let headings = ["<task", "count", "inclusive", "exclusive", "min", "mean", "max", "stddev", "share"];
        table::write(self.out, headings, cells)?;
        self.more(total, rows.len(), SEE_JSON)
    }

    pub(super) fn marks(&mut self) -> io::Result<()> {
        let mut since = "the start".to_owned();
        for mark in &self.report.marks {
            let this = format!("mark {} ({})", mark.number, duration(mark.at_ns));
            self.heading(&format!("What grew from {since} to {this}"))?;
            since = this;
            if mark.grew.is_empty() && mark.tensors.is_empty() {
                self.line("  Nothing that was traced.")?;
                continue;
            }
            let cells = mark.tensors.iter().take(FEW).chain(mark.grew.iter().take(FEW)).map(|row| {
                let (space, place) = (row.origin.space.name().into(), row.origin.place_text());
                [format!("+{}", bytes(row.bytes)), format!("{:+}", row.blocks), bytes(row.live_bytes), space, place]
            });
            table::write(self.out, ["growth", "blocks", "held", "<space", "<allocated at"], cells)?;
            let all = (mark.tensors.len() + mark.grew.len()).saturating_add(mark.unlisted as usize);
            self.more(all, mark.tensors.len().min(FEW) + mark.grew.len().min(FEW), "see --format json")?;
        }
        Ok(())
    }
}
