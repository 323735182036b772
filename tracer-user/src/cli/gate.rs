//! `report --fail-on-leak` and `--fail-on-growth`: a verdict for a CI job.

use anyhow::{Result, bail};
use clap::{ArgGroup, Args};

use super::{say, values::size};
use crate::{
    model::{Recording, Trend},
    probes::api::Space,
    report::{Class, Handles, Leak, Report, floor},
    text,
};

const LEAKED: u8 = 3;
/// How many sites of leaked handles a verdict names.
const NAMED_HANDLES: usize = 5;

#[derive(Args)]
#[command(group = ArgGroup::new("gate").multiple(true))]
pub struct Gate {
    /// Exit with 3 if more than SIZE was never freed, leaving out what is suppressed or was found reachable, or if handles leak
    #[arg(long, value_name = "SIZE", value_parser = size, group = "gate")]
    fail_on_leak: Option<u64>,
    /// Exit with 3 if the floor of live memory rose by more than SIZE, from --from or the start, or if leaked handles did
    #[arg(long, value_name = "SIZE", value_parser = size, group = "gate")]
    fail_on_growth: Option<u64>,
    /// Let --fail-on-leak and --fail-on-growth pass although calls were, or may have been, missed
    #[arg(long, requires = "gate")]
    allow_incomplete: bool,
}

impl Gate {
    /// Returns the status to exit with, or fails if a leak can be neither shown nor ruled out.
    pub fn judge(&self, recording: &Recording, report: &Report) -> Result<u8> {
        if self.fail_on_leak.is_none() && self.fail_on_growth.is_none() {
            return Ok(0);
        }
        let (mut status, mut is_conclusive) = (0, true);
        let leaked = report.leak_rows().iter().map(leaked_bytes).fold(0, u64::saturating_add);
        if let Some(allowed) = self.fail_on_leak.filter(|allowed| leaked > *allowed) {
            let [leaked, allowed] = [leaked, allowed].map(|bytes| text::counted(bytes, "byte"));
            say(format_args!("never freed: {leaked}, and --fail-on-leak allows {allowed}"));
            status = LEAKED;
        }
        if let Some(allowed) = self.fail_on_growth {
            let rise = floor::rise(recording, report);
            is_conclusive = rise.is_conclusive;
            if rise.bytes > allowed {
                let [risen, allowed] = [rise.bytes, allowed].map(text::bytes);
                let place = rise.largest.map(|row| format!(", most at {}", text::printable(&row.place_text())));
                let place = place.unwrap_or_default();
                let hint = match rise.largest.is_some_and(|row| row.trend != Some(Trend::Growing)) {
                    true => ". That line has stopped growing; if it is set-up, give --from a later time",
                    false => "",
                };
                say(format_args!(
                    "the floor of live memory rose by {risen}{place}, and --fail-on-growth allows {allowed}{hint}"
                ));
                status = LEAKED;
            }
        }
        let fails = |row: &&Handles| {
            (self.fail_on_leak.is_some() && row.leaking) || (self.fail_on_growth.is_some() && row.has_risen())
        };
        for row in report.handles.iter().filter(fails).take(NAMED_HANDLES) {
            say(format_args!("never destroyed: {} from {}", row.count_text(), text::printable(&row.place_text())));
            status = LEAKED;
        }
        let has_uncertain_blocks = report.leak_rows().iter().any(|leak| leak.class == Class::Uncertain);
        let has_uncertain_handles = report.handles.iter().any(|row| !row.leaking && row.may_be_leaking());
        let is_unverified = self.rests_on_unverified(report);
        let obstacles = [
            (report.processes.iter().any(|process| process.dumped), "a dump sees no allocations"),
            (report.quality.has_missed, "the capture is incomplete"),
            (!report.quality.complete, "the run was sampled"),
            (report.processes.iter().any(|process| process.entry_only), "a process had no return probes"),
            (has_uncertain_blocks, "the fate of some blocks is uncertain"),
            (is_unverified, "device, managed or pinned blocks may be reachable only from the driver"),
            (has_uncertain_handles, "the fate of many handles is uncertain"),
            (report.quality.counters.unsized_blocks != 0, "the size of some blocks is unknown"),
            (!report.has_cuda() && !report.run.host, "no process loaded CUDA"),
            (report.has_untraced_tensors(), "PyTorch's tensors were not traced"),
            (!is_conclusive, "growth shows only over 2 s or more, and not within a region"),
        ];
        match obstacles.into_iter().find(|(holds, _)| *holds && status == 0 && !self.allow_incomplete) {
            Some((_, reason)) => {
                bail!("a leak cannot be ruled out: {reason}. See the report's notes, or give --allow-incomplete")
            }
            None => Ok(status),
        }
    }

    /// Whether `--fail-on-leak` would fail if the blocks that are reachable only by a guess about the driver were lost.
    fn rests_on_unverified(&self, report: &Report) -> bool {
        let at_worst = |row: &Leak| if row.unverified { row.bytes } else { leaked_bytes(row) };
        let at_worst = report.leak_rows().iter().map(at_worst).fold(0, u64::saturating_add);
        self.fail_on_leak.is_some_and(|allowed| at_worst > allowed)
    }
}

/// Returns the bytes of a row that count as leaked. Tensors that the interpreter's shutdown freed count only if they
/// had been growing until then.
fn leaked_bytes(row: &Leak) -> u64 {
    match row.class {
        Class::Reachable | Class::Uncertain => 0,
        _ if row.space != Space::Tensor || row.trend == Some(Trend::Growing) => row.bytes,
        _ => row.bytes.saturating_sub(row.freed_in_shutdown_bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::fixture::{host, waiting};

    #[test]
    fn a_run_that_traced_only_copies_rules_out_no_leak() {
        let (gate, mut copies) =
            (Gate { fail_on_leak: Some(0), fail_on_growth: None, allow_incomplete: false }, waiting());
        copies.meta.run.host_copies_min = Some(0);
        assert_eq!([copies, host()].map(|run| gate.judge(&run, &Report::new(&run)).ok()), [None, Some(0)]);
    }
}
