//! Programs that move their text, and would take the breakpoints of probes with them.

use std::os::unix::process::ExitStatusExt;

use anyhow::Result;
use gputrace_testkit::copied_code;

use crate::harness::{self, Trace, Tracer};

#[track_caller]
fn assert_spared(Trace { report, totals, .. }: &Trace) {
    assert!(report["quality"]["complete"] == false && report.notes("can move that code"), "{}", report["quality"]);
    // The runtime inside the program has no probes, and the driver has.
    assert_eq!(report.call("cuMemAlloc")["count"], totals["allocations"]);
}

#[test]
fn a_program_that_moves_its_own_text_lives() -> Result<()> {
    for flags in copied_code::CALL_FORMS {
        assert_spared(&harness::run(&copied_code::moves_itself(flags)?, &["--region", "allocate"])?);
    }
    assert_spared(&harness::attach(&copied_code::moves_itself(copied_code::CALL_FORMS[0])?, &[])?);
    Ok(())
}

#[test]
fn so_does_one_whose_text_a_preloaded_library_moves() -> Result<()> {
    let program = copied_code::stays()?;
    let preloaded = program.clone().env("LD_PRELOAD", copied_code::mover()?);
    assert_spared(&harness::run(&preloaded, &[])?);
    let Trace { report, totals, .. } = harness::run(&program, &[])?;
    report.assert_complete();
    assert_eq!(report.call("cudaMalloc")["count"], totals["allocations"]);
    Ok(())
}

#[test]
fn the_guard_can_be_lifted_for_a_program_that_never_does() -> Result<()> {
    let program = copied_code::moves_itself(copied_code::CALL_FORMS[0])?;
    let Trace { report, totals, .. } = harness::run(&program.clone().arg("--stay"), &["--probe-copied-code"])?;
    report.assert_complete();
    assert_eq!(report.call("cudaMalloc")["count"], totals["allocations"]);

    // This is what the guard is for.
    let mut workload = program.spawn()?;
    let _tracer = Tracer::attach(&[workload.pid()], &["--probe-copied-code"])?;
    workload.go()?;
    assert_eq!(workload.finish()?.signal(), Some(libc::SIGTRAP));
    Ok(())
}
