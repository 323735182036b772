//! Totals of memory.

use std::{collections::BTreeSet, io};

use super::{Page, nonzero};
use crate::{
    report::{Usage, or_unknown, table},
    text::{bytes, count},
};

impl Page<'_> {
    pub(super) fn memory(&mut self) -> io::Result<()> {
        let spaces = self.report.memory.spaces();
        let used = spaces.filter(|(_, usage)| usage.is_none_or(|usage| usage.allocs > 0));
        let rows: Vec<_> = used.map(|(space, usage)| usage_row(space.name().into(), usage)).collect();
        if rows.is_empty() {
            return Ok(());
        }
        self.heading("Memory (allocated while tracing)")?;
        table::write(self.out, usage_headings("<space"), rows)
    }

    /// Only where they say more than the totals do.
    pub(super) fn ledgers(&mut self) -> io::Result<()> {
        let ledgers = &self.report.ledgers;
        let spaces: BTreeSet<_> = ledgers.iter().map(|ledger| ledger.space).collect();
        let devices: BTreeSet<_> = ledgers.iter().filter(|it| !it.space.is_host()).map(|it| it.device).collect();
        if spaces.len() == ledgers.len() && devices.len() <= 1 && ledgers.iter().all(|it| it.pid == ledgers[0].pid) {
            return Ok(());
        }
        self.heading("Memory by process and device")?;
        let rows = ledgers.iter().map(|ledger| {
            let pid = or_unknown(ledger.pid, |pid| pid.to_string());
            let device = match ledger.space.is_host() {
                true => "host".into(),
                false => or_unknown(ledger.device, |device| device.to_string()),
            };
            usage_row(format!("{pid}, {device}, {}", ledger.space.name()), Some(ledger.usage))
        });
        table::write(self.out, usage_headings("<pid, device, space"), rows)
    }
}

fn usage_headings(name: &str) -> [&str; 9] {
    [name, "live", "blocks", "peak", "allocs", "allocated", "frees", "freed", "released"]
}

fn usage_row(name: String, usage: Option<Usage>) -> [String; 9] {
    let cell = |show: fn(Usage) -> String| or_unknown(usage, show);
    [
        name,
        cell(|usage| bytes(usage.live_bytes)),
        cell(|usage| count(usage.live_blocks)),
        cell(|usage| bytes(usage.peak_bytes)),
        cell(|usage| count(usage.allocs)),
        cell(|usage| bytes(usage.bytes_allocated)),
        cell(|usage| count(usage.frees)),
        cell(|usage| bytes(usage.bytes_freed)),
        cell(|usage| nonzero(usage.released_bytes, bytes)),
    ]
}
