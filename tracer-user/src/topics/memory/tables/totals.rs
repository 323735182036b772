//! The totals of memory: by space, and by process and device.

use std::collections::BTreeSet;

use serde_json::json;

use super::holding;
use crate::{
    probes::api::Space,
    report::{
        Leak, Ledger, Report, Usage, or_unknown,
        tables::{column::*, *},
    },
    text,
};

/// HTML has these figures in its tiles, and the UI in [`LEDGERS`].
pub static TOTALS: Table<(Space, Option<Usage>)> = Table {
    about: About {
        key: "memory",
        title: "Memory",
        caption: "allocated while tracing",
        presence: |report, medium| {
            Presence::only_if(medium == Medium::Text && !report.is_waiting() && !report.run.dump)
        },
        summary_rows: usize::MAX,
        ..About::DEFAULT
    },
    rows: |report| report.memory.spaces().collect(),
    columns: &[
        (label("space", NAME), |(space, _)| space.name().into()),
        (bytes("live", 1).main(), |(_, usage)| usage.map(|it| it.live_bytes).into()),
        (count("blocks", 3), |(_, usage)| usage.map(|it| it.live_blocks).into()),
        (bytes("peak", 2), |(_, usage)| usage.map(|it| it.peak_bytes).into()),
        (count("allocs", 4), |(_, usage)| usage.map(|it| it.allocs).into()),
        (bytes("allocated", 5), |(_, usage)| usage.map(|it| it.bytes_allocated).into()),
        (count("frees", 4), |(_, usage)| usage.map(|it| it.frees).into()),
        (bytes("freed", 5), |(_, usage)| usage.map(|it| it.bytes_freed).into()),
        (bytes("released", 6).unless_zero(), |(_, usage)| usage.map(|it| it.released_bytes).into()),
    ],
    csv: Csv::Members(|(space, usage)| members(usage, json!({"space": space}))),
    is_reported: |(_, usage)| usage.is_none_or(|usage| usage.allocs > 0),
    ..Table::DEFAULT
};

pub static LEDGERS: Table<Ledger> = Table {
    about: About {
        key: "ledgers",
        title: "Ledgers",
        caption: "by process, space and device",
        presence: |report, medium| match medium {
            Medium::Text => Presence::only_if(says_more_than_the_totals(&report.ledgers)),
            _ => Presence::always_if(medium == Medium::Ui),
        },
        why_empty: |report| report.why_no_leaks().into(),
        text_rows: usize::MAX,
        ..About::DEFAULT
    },
    rows: |report| report.ledgers.iter().chain(&report.tensor_ledgers).cloned().collect(),
    columns: &[
        (label("space", NAME), |row| {
            if row.space == Space::Tensor { "tensors, inside device" } else { row.space.name() }.into()
        }),
        (pid(2), |row| row.pid.into()),
        (id("device", 2), |row| Value::from(row.device).only_if(!row.space.is_host())),
        (bytes("live", 1).main(), |row| row.usage.live_bytes.into()),
        (count("blocks", 4), |row| row.usage.live_blocks.into()),
        (bytes("peak", 3), |row| row.usage.peak_bytes.into()),
        (count("allocs", 5), |row| row.usage.allocs.into()),
        (bytes("allocated", 6), |row| row.usage.bytes_allocated.into()),
        (count("frees", 5), |row| row.usage.frees.into()),
        (bytes("freed", 8), |row| row.usage.bytes_freed.into()),
        (bytes("released", 7).unless_zero(), |row| row.usage.released_bytes.into()),
    ],
    csv: Csv::Rows(|report, sheet| report.ledgers.iter().try_for_each(|row| sheet.row("ledgers", row, json!({})))),
    related: |detail, row, report| {
        let is_its = |leak: &&Leak| (leak.pid, leak.space, leak.device) == (row.pid, row.space, row.device);
        let leaks = if row.space == Space::Tensor { report.leak_rows() } else { &report.leaks };
        holding(detail.facts(allocator_text(row, report), Tone::Plain), leaks.iter().filter(is_its))
    },
    ..Table::DEFAULT
};

fn says_more_than_the_totals(ledgers: &[Ledger]) -> bool {
    let spaces: BTreeSet<_> = ledgers.iter().map(|ledger| ledger.space).collect();
    let devices: BTreeSet<_> = ledgers.iter().filter(|it| !it.space.is_host()).map(|it| it.device).collect();
    spaces.len() < ledgers.len() || devices.len() > 1 || ledgers.iter().any(|it| it.pid != ledgers[0].pid)
}

/// PyTorch's own totals, for a ledger of tensors.
fn allocator_text(ledger: &Ledger, report: &Report) -> Option<String> {
    let mut allocators = report.tensors.iter().flat_map(|tensors| &tensors.allocators);
    let own = allocators.find(|it| (it.pid, Space::Tensor, it.device) == (ledger.pid, ledger.space, ledger.device))?;
    let [before, reserved] = [own.allocated_before_bytes, own.reserved_bytes].map(|it| or_unknown(it, text::bytes));
    let allocated = text::bytes(own.allocated_bytes);
    Some(format!(
        "In all, PyTorch has {allocated} in tensors ({before} from before the attach), and {reserved} reserved."
    ))
}
