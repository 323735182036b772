//! Checks the time in calls that wait for the GPU, and the stack of one that has not returned.

use std::thread;

use rustix::time::{ClockId, clock_gettime};

use super::*;

const WAIT: Duration = Duration::from_millis(100);
const WAITS: usize = 3;
/// The length of a hanging call, well under the time after which a GPU that drives a display ends a kernel.
const LONG_WAIT: Duration = Duration::from_millis(700);
/// The first spins, as CUDA does by default, and the second is asked to sleep.
const FUNCTIONS: [&str; 2] = ["cuStreamSynchronize", "cuEventSynchronize"];

pub fn work_waits(_: &[OsString]) -> Result<Value> {
    let cuda = Cuda::in_context()?;
    let kernels = Kernels::load(&cuda)?;
    // SAFETY: the call writes its result.
    let event = unsafe { out(|event| cuda.cuEventCreate(event, CU_EVENT_BLOCKING_SYNC)) }?;
    cuda.take_tally();
    workload::ready()?;
    let on_cpu = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let measure = |wait: &dyn Fn() -> Result<()>| -> Result<Value> {
        let (mut total, mut cpu) = (Duration::ZERO, Duration::ZERO);
        for _ in 0..WAITS {
            kernels.spin(WAIT)?;
            // SAFETY: neither handle is ever destroyed.
            unsafe { cuda.cuEventRecord(event, kernels.stream) }?;
            let (started, cpu_before) = (Instant::now(), on_cpu());
            wait()?;
            (total, cpu) = (total + started.elapsed(), cpu + (on_cpu() - cpu_before));
        }
        Ok(json!({ "total_ns": total.as_nanos() as u64, "cpu_ns": cpu.as_nanos() as u64 }))
    };
    // SAFETY: the event is never destroyed.
    let times = [measure(&|| kernels.wait())?, measure(&|| unsafe { cuda.cuEventSynchronize(event) })?];
    Ok(json!({ "times": times, "calls": cuda.take_tally() }))
}

pub fn check_waits(table: &mut Table, rig: &Rig) -> Result<()> {
    let mut tracing = rig.attach_to(&rig.own("waits"))?;
    let known = tracing.workload.ask()?;
    let trace = tracing.detach(known)?;
    check_calls(table, &trace);
    for (name, own) in FUNCTIONS.iter().zip(all(&trace.known["times"])) {
        let total_ns = number(own, "total_ns")?;
        if total_ns < WAIT.as_nanos() as u64 {
            table.skip(&format!("time in {name}"), "the device's kernels take no time");
            continue;
        }
        // The workload's clock also runs while it is preempted just outside the call.
        let found = first(&trace.report["calls"], json!({ "name": name }))["total_ns"].as_u64();
        table.near(&format!("ns in {name}"), total_ns, total_ns / 4, found);
        match first(&trace.report["waits"], json!({ "name": name }))["cpu_ns"].as_u64() {
            None if all(&trace.report["waits"]).count() == 0 => {
                table.skip("those on the CPU", "this Linux does not say")
            }
            found => table.near("those on the CPU", number(own, "cpu_ns")?, total_ns / 10, found),
        }
    }
    Ok(())
}

/// Waits for one long kernel after another, until its input ends.
pub fn work_hang(_: &[OsString]) -> Result<Value> {
    let cuda = Cuda::in_context()?;
    let (kernels, started) = (Kernels::load(&cuda)?, Instant::now());
    kernels.spin(WAIT).and_then(|()| kernels.wait())?;
    if started.elapsed() < WAIT / 2 {
        return absent("the device's kernels take no time");
    }
    workload::send(&json!({}))?;
    let input = thread::spawn(workload::wait_for_end);
    while !input.is_finished() {
        kernels.spin(LONG_WAIT).and_then(|()| kernels.wait())?;
    }
    Ok(json!({}))
}

pub fn check_hang(table: &mut Table, rig: &Rig) -> Result<()> {
    let tracing = rig.attach_to(&rig.own("hang"))?;
    let is_whole = |call: &Value| call["stack_end"].is_null() && all(&call["stack"]).count() > 1;
    let has_it = |report: &Value| matching(&report["in_flight"], json!({ "name": FUNCTIONS[0] })).any(is_whole);
    let seen = tracing.wait_saved(Duration::from_secs(10), has_it);
    let last = tracing.detach(Value::Null)?.report;
    let call = &seen.as_ref().unwrap_or(&last)["in_flight"][0];
    table.equal("the call in flight", FUNCTIONS[0], &call["name"]);
    let found = if is_whole(call) { json!("whole") } else { call["stack_end"].clone() };
    table.equal("its stack, unwound through the driver", "whole", found);
    Ok(())
}
