//! Calls and copies.

use std::io;

use super::{Page, SEE_JSON, SEE_REPORT, nonzero};
use crate::{
    probes::api,
    report::{Call, or_unknown, table},
    text::{bytes, count, counted, duration},
};

const CALL_STACKS: usize = 10;
const SUMMARY_CALLS: usize = 5;

impl Page<'_> {
    /// Returns whether there are calls to list.
    fn calls_heading(&mut self) -> io::Result<bool> {
        if !self.report.calls.is_empty() {
            return self.heading("Calls (host time spent in the call, not GPU time)").map(|()| true);
        }
        self.heading("Calls")?;
        let reason = if self.report.processes.iter().any(|process| process.has_unprobed_cuda) {
            "Unknown: a file with CUDA functions was left without probes. A note says why."
        } else if self.report.run.traces_host() {
            "None: no traced function was called while gputrace was attached."
        } else if self.report.has_cuda() {
            "None: CUDA was loaded, but no traced function was called while gputrace was attached."
        } else {
            "None: no CUDA library was mapped while gputrace was attached. If CUDA runs in another process, such as a \
             worker, trace that one. `gputrace doctor --pid N` shows what would be probed."
        };
        self.paragraph("  ", reason).map(|()| false)
    }

    pub(super) fn calls(&mut self) -> io::Result<()> {
        if !self.calls_heading()? {
            return Ok(());
        }
        let calls = &self.report.calls;
        let time = |ns| or_unknown(ns, duration);
        let rows = calls.iter().map(|call| {
            let share = or_unknown(call.probe_percent(), |percent| match percent {
                ..1.0 => "<1%".into(),
                _ => format!("~{percent:.0}%"),
            });
            let (errors, lost) = (or_unknown(call.errors, count), nonzero(call.lost, count));
            let (total, mean) = (time(call.total_ns), time(call.mean_ns));
            [
                call.name.to_string(),
                count(call.count),
                lost,
                errors,
                call.bytes_text(),
                total,
                mean,
                share,
                call.bandwidth_text(),
            ]
        });
        table::write(
            self.out,
            ["<function", "count", "lost", "errors", "bytes", "total", "mean", "probe", "bandwidth"],
            rows,
        )?;
        for call in calls {
            for error in &call.error_codes {
                self.line(&format!("  {} failed: {}", call.name, error.text()))?;
            }
            for answer in call.answers_text() {
                self.line(&format!("  {} answered: {answer}", call.name))?;
            }
        }
        if calls.iter().any(|call| call.layer == api::Layer::Host && &*call.name == "free") {
            self.paragraph("  ", "free has no return probe, so its time and errors are unknown.")?;
        }
        let timed: Vec<&Call> = calls.iter().filter(|call| call.p50_ns.is_some()).collect();
        if timed.is_empty() {
            return Ok(());
        }
        self.heading("Latency")?;
        let rows = timed.iter().map(|call| {
            let [min, p50, p90, p99, p999, max] =
                [call.min_ns, call.p50_ns, call.p90_ns, call.p99_ns, call.p999_ns, call.max_ns].map(time);
            [call.name.to_string(), min, p50, p90, p99, p999, max]
        });
        table::write(self.out, ["<function", "min", "p50", "p90", "p99", "p99.9", "max"], rows)?;
        let caveat = match self.report.overhead.as_ref().and_then(|overhead| overhead.cost.inside_ns) {
            Some(ns) => format!(
                "About {} of every latency is the probe's own, and more where a call makes other traced calls. The \
                 probe column above estimates that share of the mean.",
                duration(ns)
            ),
            None => "Every latency includes some of the probe's own time, which could not be measured.".into(),
        };
        self.paragraph("  ", &caveat)
    }

    pub(super) fn top_calls(&mut self) -> io::Result<()> {
        if !self.calls_heading()? {
            return Ok(());
        }
        let calls = &self.report.calls;
        let rows = calls.iter().take(SUMMARY_CALLS).map(|call| {
            let [total, p50, p99, max] =
                [call.total_ns, call.p50_ns, call.p99_ns, call.max_ns].map(|ns| or_unknown(ns, duration));
            let errors = or_unknown(call.errors, count);
            [
                call.name.to_string(),
                count(call.count),
                errors,
                call.bytes_text(),
                total,
                p50,
                p99,
                max,
                call.bandwidth_text(),
            ]
        });
        table::write(
            self.out,
            ["<function", "count", "errors", "bytes", "total", "p50", "p99", "max", "bandwidth"],
            rows,
        )?;
        let errors = calls.iter().skip(SUMMARY_CALLS).filter_map(|call| call.errors).fold(0, u64::saturating_add);
        let errors = nonzero(errors, |errors| format!(", which have {}", counted(errors, "error")));
        self.more(calls.len(), SUMMARY_CALLS, &format!("{SEE_REPORT} for those{errors}"))
    }

    pub(super) fn copies(&mut self) -> io::Result<()> {
        if self.report.copies.is_empty() {
            return Ok(());
        }
        self.heading("Copies")?;
        let rows = self.report.copies.iter().map(|copies| {
            [copies.direction.name().into(), count(copies.count), copies.bytes_text(), or_unknown(copies.failed, count)]
        });
        table::write(self.out, ["<direction", "count", "bytes", "failed"], rows)
    }

    pub(super) fn call_stacks(&mut self) -> io::Result<()> {
        let rows = self.report.call_stack_rows();
        if !rows.is_empty() {
            self.heading("Calls by stack")?;
        }
        for row in rows.iter().take(CALL_STACKS) {
            let (total, pid) = (or_unknown(row.total_ns, duration), or_unknown(row.pid, |pid| pid.to_string()));
            self.line(&format!("  {}: {}, total {total}, pid {pid}", row.name, counted(row.count, "call")))?;
            self.stack(row.stack.as_deref())?;
        }
        self.more(rows.len(), CALL_STACKS, SEE_JSON)
    }

    pub(super) fn last_calls(&mut self) -> io::Result<()> {
        let events = &self.report.events;
        if events.last.is_empty() {
            return Ok(());
        }
        let dropped = nonzero(events.dropped, |dropped| format!("; {} more are in the totals only", count(dropped)));
        self.heading(&format!("Last calls (the capture keeps {}{dropped})", counted(events.kept, "single call")))?;
        let rows = events.last.iter().map(|event| {
            let function = event.function.as_ref();
            let status = or_unknown(event.returned, |(_, status)| match status {
                0 => "ok".into(),
                code => function
                    .and_then(|function| api::error_name(function.layer, code))
                    .unwrap_or_else(|| format!("error {code}")),
            });
            [
                format!("{:.6} s", event.start_ns as f64 / 1e9),
                or_unknown(event.pid, |pid| pid.to_string()),
                event.thread.to_string(),
                or_unknown(function, |function| function.name.to_string()),
                event.bytes.map(bytes).unwrap_or_default(),
                or_unknown(event.returned, |(ns, _)| duration(ns)),
                status,
            ]
        });
        table::write(self.out, ["at", "pid", "thread", "<function", "bytes", "took", "<status"], rows)
    }
}
