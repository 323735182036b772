//! Checks what `--scan` makes of a device block that is lost, although the driver knows its address.

use std::{
    hint::black_box,
    sync::atomic::{AtomicU64, Ordering},
    thread,
};

use anyhow::anyhow;

use super::*;

/// Each size is a bit of its own, so a block is recognised even if short stacks put both in one row.
const HELD_BYTES: u64 = 2 * MIB;
const LOST_BYTES: u64 = 4 * MIB;

static HELD: AtomicU64 = AtomicU64::new(0);

pub fn work(_: &[OsString]) -> Result<Value> {
    let cuda = Cuda::in_context()?;
    workload::ready()?;
    black_box(&HELD).store(cuda.allocate(HELD_BYTES)?, Ordering::SeqCst);
    // The registers and the stack of a thread that has ended are no roots, so no copy of the address is left.
    let lose = || cuda.enter(0).and_then(|()| cuda.allocate(LOST_BYTES).map(drop));
    thread::scope(|scope| scope.spawn(lose).join()).map_err(|_| anyhow!("a thread failed"))??;
    Ok(json!({}))
}

fn scan(rig: &Rig, flags: &[&str]) -> Result<(Trace, [Value; 2])> {
    let trace = rig.run(&rig.own("scan"), flags)?;
    if let Some(failure) = trace.report["scans"][0]["failure"].as_str() {
        bail!("the scan failed: {failure}");
    }
    let rows = || matching(&trace.report["leaks"], json!({ "space": "device" }));
    let row_of = |bytes: u64| rows().find(|row| row["bytes"].as_u64().is_some_and(|sum| sum & bytes != 0));
    let classes = [HELD_BYTES, LOST_BYTES].map(|bytes| json!(row_of(bytes).map(|row| &row["class"])));
    Ok((trace, classes))
}

pub fn check(table: &mut Table, rig: &Rig) -> Result<()> {
    let (trace, [held, lost]) = scan(rig, &["--scan"])?;
    table.equal("a block that is held", "reachable", held);
    table.note("one that is lost, with the driver's heap as a root", lost);
    let mut gate = rig.gate(&trace, HELD_BYTES)?;
    let status = gate.wait()?.code();
    let refuses = status == Some(3) || (status == Some(1) && gate.has_said("a leak cannot be ruled out"));
    table.holds("the status of --fail-on-leak on it", "3, or 1 for doubt", status, refuses);

    // The driver allocates much while it starts.
    let (_, [held, lost]) = scan(rig, &["--scan", "--host", "--buffer", "64MiB"])?;
    table.equal("with --host, a block that is held", "reachable", held);
    let is_lost = ["definite", "indirect", "possible"].contains(&&*shown(&lost));
    table.holds("with --host, one that is lost", "definite, indirect or possible", lost, is_lost);
    Ok(())
}
