//! Finds streams, events, modules and other handles that pile up.

use crate::{
    probes::api::{self, HandleKind},
    report::{Case, Finding, FindingKind, Handles, Stake, with_hint},
};

/// The most findings that this rule raises.
const MOST: usize = 3;

pub(crate) fn growing(case: &mut Case) -> Vec<Finding> {
    let leaking = case.report.handles.iter().filter(|row| row.leaking && !row.may_be_a_pool());
    leaking.take(MOST).map(|row| finding(case, row)).collect()
}

fn finding(case: &Case, row: &Handles) -> Finding {
    let (place, handles) = (row.place_text() + &case.in_pid(row.pid), row.count_text());
    let rate = row.per_second.filter(|_| row.grows());
    let growth = rate.map(|rate| format!(", growing by {rate:.1} a second")).unwrap_or_default();
    let message = match &row.released_by {
        Some(cause) => format!("{place} kept {handles} until {cause} released them{growth}."),
        None => format!("{place} has not destroyed {handles}{growth}."),
    };
    let reason = if row.grows() { "The floor of their number keeps rising" } else { "That is more than a pool needs" };
    let evidence = format!("{reason}: {}. What they take of the GPU's memory is in no ledger.", row.site_text());
    let destroyer = row.kind.destroyer(row.layer);
    let mut advice = match row.kind {
        HandleKind::Module | HandleKind::Library => {
            format!("Load each image once and keep its handle, or call {destroyer} when its kernels have finished.")
        }
        _ => format!("Call {destroyer} on each when it is no longer needed, or create a few once and reuse them."),
    };
    // An OpenCL command makes an event only as a by-product.
    if api::row_named(&row.function).is_some_and(|function| !function.creates_handle()) {
        advice += " A command whose event is not needed can be given NULL.";
    }
    let advice = with_hint(&advice, row.stack.as_deref());
    Finding::new(FindingKind::GrowingHandles, Stake::Fault, message, evidence, advice).at(row.pid, row.stack.clone())
}
