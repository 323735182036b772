//! Waits for the GPU that keep a core busy.

use super::rows::waits::polls;
use crate::{
    probes::api::Layer,
    report::{Case, Finding, FindingKind, LEAST_NS, Stake, costliest_stack, with_hint},
    text::{counted, duration, percent},
};

/// A shorter wait is right to spin: waking up would take as long.
const SPIN_MEAN_NS: u64 = 100_000;

const SPIN_AWAKE: f64 = 0.8;

/// A thread that sleeps and then queues for a busy core is awake too, but hardly ever runs.
const SPIN_ON_CPU: f64 = 0.02;

const SPIN_SHARE: f64 = 0.1;

pub(crate) fn spinning_wait(case: &mut Case) -> Option<Finding> {
    let spinning = case.recording.total.waits.iter().filter_map(|(key, waited)| {
        // On a loaded machine a thread that spins is often waiting for a CPU, but it is never asleep.
        let awake_ns = waited.total_ns.saturating_sub(waited.asleep_ns);
        let spins = awake_ns as f64 >= SPIN_AWAKE * waited.total_ns as f64
            && awake_ns.saturating_sub(waited.preempted_ns) as f64 >= SPIN_ON_CPU * waited.total_ns as f64
            && waited.total_ns.checked_div(waited.count)? >= SPIN_MEAN_NS;
        (spins && awake_ns >= LEAST_NS && case.share_of_run(awake_ns) >= SPIN_SHARE).then_some((key, waited, awake_ns))
    });
    let ((process, function), waited, awake_ns) = spinning.max_by_key(|(.., ns)| *ns)?;
    let stack = costliest_stack(case, *process, &function.name);
    let (pid, stack) = (case.pid(*process), case.stack(stack));
    let message = format!("{}{} spins on a core for {}.", function.name, case.in_pid(pid), case.time_text(awake_ns));
    let evidence = format!(
        "{} took {}, and the thread was asleep for {} of that.",
        counted(waited.count, if polls(&function.name) { "run" } else { "call" }),
        duration(waited.total_ns),
        percent(100.0 * waited.asleep_ns as f64 / waited.total_ns as f64),
    );
    let advice = "If the core has other work, call cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync), or wait on an \
                  event made with cudaEventBlockingSync. Each wait then ends a little later.";
    let for_opencl = "If the core has other work, sleep until a callback from clSetEventCallback wakes the thread.";
    let for_polls = "If the core has other work, sleep between the polls, or synchronise on an event made with \
                     cudaEventBlockingSync. A library's progress thread may poll by design.";
    let advice = match function.layer {
        Layer::OpenCl => for_opencl,
        _ if polls(&function.name) => for_polls,
        _ => advice,
    };
    let advice = with_hint(advice, stack.as_deref());
    Some(Finding::new(FindingKind::SpinningWait, Stake::Time(awake_ns), message, evidence, advice).at(pid, stack))
}
