//! Programs that move their text, and would take the breakpoints of probes with them.

use std::os::unix::process::ExitStatusExt;

use anyhow::Result;
use gputrace_testkit::{Program, copied_code};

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
fn and_one_that_is_linked_to_such_a_library() -> Result<()> {
    assert_spared(&harness::run(&copied_code::linked_to_mover()?, &[])?);
    Ok(())
}

#[test]
fn a_large_library_is_not_probed_ahead_of_its_mover() -> Result<()> {
    let (program, mover) = (copied_code::linked_to_driver()?, copied_code::mover()?);
    let through = |launcher: &str, arguments: &[String]| {
        Program { path: launcher.into(), ..program.clone() }.args(arguments).arg(&program.path)
    };
    let setting = format!("LD_PRELOAD={}", mover.display());
    // gputrace hears of what a script sets only after the exec, so here the mover gives it time.
    let script = format!("export LD_PRE\"\"LOAD={} MOVE_WHEN_UNPROBED=1; exec $0", mover.display());
    for program in [
        program.clone().env("LD_PRELOAD", &mover),
        through("/usr/bin/env", &[setting]),
        through("/bin/sh", &["-c".into(), script]),
    ] {
        let Trace { report, output, .. } = harness::run(&program, &[])?;
        assert_eq!(report["quality"]["complete"], false);
        // If the driver has been moved by the time that gputrace hears of it, its probes are set, and never fire.
        assert!(report.notes("libcuda.so") && report.counts().is_empty(), "{}", report["quality"]);
        assert!(!output.stderr.contains("no CUDA library was mapped"), "{}", output.stderr);
    }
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
