//! Hidden waits that leave the GPU idle. One in which a busy GPU only catches up is no fault.

use super::rows::HiddenWait;
use crate::{
    probes::api::Direction,
    report::{Case, Finding, FindingKind, LEAST_NS, Stake, groups, knows_own_times, place_text},
    text::{count, counted, duration, percent},
    topics::devices::findings::utilization,
};

const LEAST_WAITS: u64 = 10;
/// The share of the run that the GPU must be seen to lose.
const LOST_SHARE: f64 = 0.03;
const BUSY_PERCENT: f64 = 90.0;
/// If the host waits for this share of the run on a GPU that is less busy than this, the waits are no catching up.
const WAITED_SHARE: f64 = 0.2;
const IDLE_PERCENT: f64 = 50.0;

/// Returns the time that one process's waits cost, and the row that is most to blame.
fn cost<'a>(case: &Case, rows: &[&'a HiddenWait]) -> Option<(u64, &'a HiddenWait)> {
    let sum = |ns: fn(&HiddenWait) -> u64| rows.iter().map(|row| ns(row)).fold(0, u64::saturating_add);
    let worst =
        |ns: fn(&HiddenWait) -> u64| rows.iter().copied().filter(|it| it.count >= LEAST_WAITS).max_by_key(|it| ns(it));
    let (used, lost_ns) = (utilization(case, rows[0].process), sum(|row| row.lost_ns));
    if lost_ns >= LEAST_NS && case.share_of_run(lost_ns) >= LOST_SHARE && used.is_none_or(|used| used < BUSY_PERCENT) {
        return Some((lost_ns, worst(|row| row.lost_ns)?));
    }
    // The host cannot have waited for the GPU's work for longer than the GPU worked.
    let worked_ns = (used.filter(|used| *used < IDLE_PERCENT)? / 100.0 * case.report.run.elapsed_ns as f64) as u64;
    let ns = sum(|row| row.total_ns).saturating_sub(worked_ns);
    (case.share_of_run(ns) >= WAITED_SHARE).then_some((ns, worst(|row| row.total_ns)?))
}

pub(crate) fn blocking_sync(case: &Case) -> Option<Finding> {
    let processes = groups(&case.report.hidden_waits, |row| Some(row.process));
    let costs = processes.iter().filter_map(|rows| Some((cost(case, rows)?, rows.len())));
    let ((ns, row), lines) = costs.max_by_key(|((ns, _), _)| *ns).filter(|_| knows_own_times(case.recording))?;
    let place = place_text("the call", row.stack.as_deref());
    let others = if lines > 1 {
        format!(" With those of {}, these", counted(lines as u64 - 1, "other line"))
    } else {
        " These".into()
    };
    let message = format!(
        "{place}{} waits for the GPU {} times, in {}.{others} waits leave the GPU idle for {}.",
        case.in_pid(row.pid),
        count(row.count),
        row.operation,
        case.time_text(ns),
    );
    let used = utilization(case, row.process).map(|used| format!(" Utilization averaged {}.", percent(used)));
    let evidence = format!(
        "The line's waits took {}. Each empties the GPU's queue, so the host's next work overlaps with nothing.{}",
        duration(row.total_ns),
        used.unwrap_or_default(),
    );
    let advice = match row.direction {
        Direction::HtoD => "Copy from pinned memory with non_blocking=True, or make the tensor on the device.",
        _ => {
            "Keep the value on the device and read it less often, as once in many steps. Or copy it to pinned memory with \
              non_blocking=True, and read it later."
        }
    };
    Some(
        Finding::new(FindingKind::BlockingSync, Stake::Time(ns), message, evidence, advice)
            .at(row.pid, row.stack.clone()),
    )
}
