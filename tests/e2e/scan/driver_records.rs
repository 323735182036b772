//! The driver keeps the address of every block, which must not let a lost one pass.

use anyhow::Result;
use gputrace::model::Class::{Definite, Indirect, Possible, Reachable};
use gputrace::probes::api::Space;
use gputrace_testkit::workloads;

use super::Verdicts;
use crate::harness::{self, Output, Trace};

const CAVEAT: &str = "`reachable` is unverified";

fn gate(trace: &Trace, flags: &[&str]) -> Result<Output> {
    harness::output(harness::gputrace().arg("report").arg(&trace.capture).args(flags))
}

#[test]
fn with_the_heap_traced_its_records_hold_nothing() -> Result<()> {
    let (program, flags) = (workloads::lost_on_device()?, &["--host", "--scan"]);
    for trace in [harness::run(&program, flags)?, harness::attach(&program, flags)?] {
        let verdicts = Verdicts::of(&trace)?;
        let device = [
            ("device_held", Reachable),
            ("device_lost", Definite),
            ("device_interior", Possible),
            ("device_in_lost_owner", Indirect),
        ];
        verdicts.assert_classes(Space::Device, &device);
        verdicts.assert_classes(Space::Pinned, &[("pinned_held", Reachable), ("pinned_lost", Definite)]);
        assert!(trace.report.notes(CAVEAT));
        assert_eq!(gate(&trace, &["--fail-on-leak", "4MiB"])?.status.code(), Some(3));
    }
    Ok(())
}

#[test]
fn a_block_that_only_the_driver_holds_passes_no_gate() -> Result<()> {
    let program = workloads::lost_on_device()?;
    let in_its_data = program.clone().env("STANDIN_RECORDS", "2");
    for trace in [harness::run(&program, &["--scan"])?, harness::run(&in_its_data, &["--host", "--scan"])?] {
        Verdicts::of(&trace)?.assert_classes(Space::Device, &[("device_lost", Reachable)]);
        assert!(trace.report.notes(CAVEAT));
        assert_eq!(trace.report.leak_through("device_lost")["unverified"], true);
        let refused = gate(&trace, &["--fail-on-leak", "1MiB"])?;
        assert_eq!(refused.status.code(), Some(1), "{refused:?}");
        assert!(refused.stderr.contains("reachable only from the driver"), "{refused:?}");
        assert!(refused.stdout.contains("still reachable (unverified)"), "{refused:?}");
        // The workload allocates 19 MiB, so no verdict can take it past this.
        gate(&trace, &["--fail-on-leak", "20MiB"])?.success()?;
        gate(&trace, &["--fail-on-leak", "1MiB", "--allow-incomplete"])?.success()?;
    }
    Ok(())
}
