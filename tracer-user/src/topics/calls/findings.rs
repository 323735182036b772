//! Finds functions that keep failing. A program that ignores their status goes on without what it asked for.

use crate::{
    model::{CallStats, Function},
    probes::api::{self, Layer},
    report::{Case, Finding, FindingKind, Stake, with_hint},
    target::ProcessId,
    text::{count, counted},
};

/// A program may try a function a few times to learn whether it works.
const LEAST_FAILURES: u64 = 10;
/// One call in this many must fail.
const RAREST: u64 = 100;

/// Returns the function and the status with the most failures in one process.
pub(crate) fn failing_calls(case: &mut Case) -> Option<Finding> {
    let calls = case.recording.total.calls.iter().filter(|((_, function), _)| function.layer != Layer::Host);
    let failures = calls.flat_map(|(&(process, ref function), stats)| {
        stats.error_codes.iter().map(move |(&status, &count)| Failures { process, function, stats, status, count })
    });
    let frequent = failures.filter(|it| it.count >= LEAST_FAILURES.max(it.stats.returned / RAREST));
    let worst = frequent
        .filter(|it| !api::is_expected_error(&it.function.name, it.status) && !it.have_a_finding(case))
        .max_by_key(|it| it.count);
    worst.map(|worst| worst.finding(case))
}

/// The calls of one function in one process that failed with one status.
struct Failures<'a> {
    process: ProcessId,
    function: &'a Function,
    stats: &'a CallStats,
    status: i32,
    count: u64,
}

impl Failures<'_> {
    /// Says whether another rule judges them. That of failed allocations knows which of them PyTorch tries again.
    fn have_a_finding(&self, case: &Case) -> bool {
        let incidents = &case.recording.total.incidents;
        let allocations = incidents.out_of_memory.iter().map(|(caller, seen)| (caller, seen.last.status));
        let known_frees = incidents.bad_frees.iter().filter(|((.., site), _)| site.is_some());
        allocations.chain(known_frees.map(|((caller, ..), seen)| (caller, seen.last.status))).any(|(caller, status)| {
            (caller.process, &caller.function, status) == (self.process, self.function, self.status)
        })
    }

    fn finding(&self, case: &mut Case) -> Finding {
        let by_stack = case.recording.total.incidents.failed_calls.iter().filter(|((caller, status), _)| {
            (caller.process, &caller.function, *status) == (self.process, self.function, self.status)
        });
        let commonest = by_stack.max_by_key(|(_, count)| **count).and_then(|((caller, _), _)| caller.stack);
        let (pid, stack) = (case.pid(self.process), case.stack(commonest));
        let error = api::error_name(self.function.layer, self.status).unwrap_or_else(|| "an unnamed error".into());
        let message = format!(
            "{} of {} of {}{} failed with {error}.",
            count(self.count),
            counted(self.stats.returned, "call"),
            self.function.name,
            case.in_pid(pid),
        );
        let others = Some(self.stats.errors.saturating_sub(self.count)).filter(|others| *others != 0);
        let others = others.map(|others| format!(", and {} more failed otherwise", count(others))).unwrap_or_default();
        let evidence = format!("They returned the status {}{others}.", self.status);
        let advice = match (self.function.layer, self.status) {
            (layer, 712) if layer != Layer::OpenCl => {
                "Register each range once, and unregister it before it is freed. Ranges may not overlap, as views of \
                 one buffer do."
            }
            (layer, 700 | 702 | 710 | 714..=719) if layer != Layer::OpenCl => {
                "An earlier kernel has faulted, and every later call repeats its error. Run with \
                 CUDA_LAUNCH_BLOCKING=1 or under compute-sanitizer to find it."
            }
            _ => "Check the status of each call: the program goes on without what it asked for.",
        };
        let advice = with_hint(advice, stack.as_deref());
        Finding::new(FindingKind::FailingCalls, Stake::Fault, message, evidence, advice).at(pid, stack)
    }
}
