//! What the reader should look at first.

use serde::Serialize;

use super::{Class, Leak};
use crate::{model::Trend, text};

const GROWING_LEAKS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    GrowingLeak,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    pub message: String,
}

pub(super) fn findings(leaks: &[Leak], several_processes: bool) -> Vec<Finding> {
    let growing = |leak: &&Leak| leak.trend == Some(Trend::Growing) && leak.class != Class::Uncertain;
    let top = leaks.iter().filter(growing).filter(|leak| leak.pool.is_none()).take(GROWING_LEAKS);
    top.map(|leak| {
        let process = leak.pid.filter(|_| several_processes).map(|pid| format!(" in pid {pid}")).unwrap_or_default();
        let rate = leak.rate_text().map(|rate| format!(" by {}", rate.trim_start_matches('+'))).unwrap_or_default();
        let message = format!(
            "{}{process} holds {} of {} memory in {}, growing{rate}.",
            leak.place_text(),
            text::bytes(leak.bytes),
            leak.space.name(),
            text::counted(leak.blocks, "block"),
        );
        Finding { kind: FindingKind::GrowingLeak, message }
    })
    .collect()
}
