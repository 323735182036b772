//! What the reader should look at first.

use std::{cmp::Reverse, collections::BTreeSet};

use serde::Serialize;

use super::{Class, Leak};
use crate::{model::Trend, text};

const GROWING_LEAKS: usize = 3;
const LOST_ROWS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    LostMemory,
    GrowingLeak,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    pub message: String,
}

/// `leaks` has the lost rows first.
pub(super) fn findings(leaks: &[Leak], several_processes: bool) -> Vec<Finding> {
    let place = |leak: &Leak| {
        let process = leak.pid.filter(|_| several_processes).map(|pid| format!(" in pid {pid}")).unwrap_or_default();
        leak.place_text() + &process
    };
    [lost(leaks, place), growing(leaks, place)].concat()
}

fn lost(leaks: &[Leak], place: impl Fn(&Leak) -> String) -> Vec<Finding> {
    let lost = &leaks[..leaks.partition_point(|leak| leak.class == Class::Definite)];
    let messages = lost.iter().take(LOST_ROWS).filter_map(|leak| {
        let owner = leak.owner_text().map(|owner| format!(", {owner}")).unwrap_or_default();
        Some(format!("{}: {} memory from {}{owner}.", leak.verdict_text()?, leak.space.name(), place(leak)))
    });
    let more = lost.len().checked_sub(LOST_ROWS).filter(|more| *more > 0);
    let more = more.map(|more| format!("Memory is definitely lost at {}.", text::counted(more as u64, "more site")));
    messages.chain(more).map(|message| Finding { kind: FindingKind::LostMemory, message }).collect()
}

fn growing(leaks: &[Leak], place: impl Fn(&Leak) -> String) -> Vec<Finding> {
    let grows = |leak: &&Leak| leak.trend == Some(Trend::Growing) && leak.class != Class::Uncertain;
    let mut rows: Vec<_> = leaks.iter().filter(grows).filter(|leak| leak.pool.is_none()).collect();
    rows.sort_by_key(|leak| Reverse(leak.bytes));
    // The trend is the site's, so its rows make one finding.
    let mut seen = BTreeSet::new();
    let top = rows.iter().filter(|leak| seen.insert(leak.site)).take(GROWING_LEAKS);
    top.map(|leak| {
        let site = || rows.iter().filter(|row| row.site == leak.site);
        let rate = leak.rate_text().map(|rate| format!(" by {}", rate.trim_start_matches('+'))).unwrap_or_default();
        let message = format!(
            "{} holds {} of {} memory in {}, growing{rate}.",
            place(leak),
            text::bytes(site().map(|row| row.bytes).fold(0, u64::saturating_add)),
            leak.space.name(),
            text::counted(site().map(|row| row.blocks).fold(0, u64::saturating_add), "block"),
        );
        Finding { kind: FindingKind::GrowingLeak, message }
    })
    .collect()
}
