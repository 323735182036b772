//! `report --fail-on-leak`: a verdict for a CI job.

use anyhow::{Result, bail};
use clap::Args;

use super::{arguments::size, say};
use crate::{
    report::{Class, Report},
    text,
};

const LEAKED: u8 = 3;

#[derive(Args)]
pub struct Gate {
    /// Exit with 3 if more than SIZE was never freed, leaving out what is suppressed or was found reachable
    #[arg(long, value_name = "SIZE", value_parser = size)]
    fail_on_leak: Option<u64>,
    /// Let --fail-on-leak pass although calls were, or may have been, missed
    #[arg(long, requires = "fail_on_leak")]
    allow_incomplete: bool,
}

impl Gate {
    /// The status to exit with.
    pub fn judge(&self, report: &Report) -> Result<u8> {
        let Some(allowed) = self.fail_on_leak else { return Ok(0) };
        let leaks = report.leaks.iter().filter(|leak| !matches!(leak.class, Class::Reachable | Class::Uncertain));
        let leaked = leaks.map(|leak| leak.bytes).fold(0, u64::saturating_add);
        if leaked > allowed {
            let [leaked, allowed] = [leaked, allowed].map(|bytes| text::counted(bytes, "byte"));
            say(format_args!("never freed: {leaked}, and --fail-on-leak allows {allowed}"));
            return Ok(LEAKED);
        }
        let doubts = [
            (!report.quality.complete, "the capture is incomplete"),
            (report.processes.iter().any(|process| process.entry_only), "a process had no return probes"),
            (report.leaks.iter().any(|leak| leak.class == Class::Uncertain), "the fate of some blocks is uncertain"),
            (report.quality.counters.unsized_blocks != 0, "the size of some blocks is unknown"),
            (!report.has_cuda() && !report.run.host, "no process loaded CUDA"),
        ];
        if let Some((_, doubt)) = doubts.into_iter().find(|(holds, _)| *holds && !self.allow_incomplete) {
            bail!("a leak cannot be ruled out: {doubt}. See the report's notes, or give --allow-incomplete");
        }
        Ok(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::fixture::{host, waiting};

    #[test]
    fn a_run_that_traced_only_copies_rules_out_no_leak() {
        let (gate, mut copies) = (Gate { fail_on_leak: Some(0), allow_incomplete: false }, waiting());
        copies.meta.run.host_copies_min = Some(0);
        assert_eq!([copies, host()].map(|run| gate.judge(&Report::new(&run)).ok()), [None, Some(0)]);
    }
}
