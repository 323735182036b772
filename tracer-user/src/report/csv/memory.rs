//! The rows of spaces, sites, pools, virtual memory and failures.

use std::io;

use serde_json::{Value, json};

use super::{Sheet, histogram_text, stack_text};
use crate::report::{Churn, Leak, Origin, Peak, Report};

pub(super) fn write(report: &Report, sheet: &mut Sheet<'_>) -> io::Result<()> {
    for (space, usage) in report.memory.spaces() {
        sheet.row("memory", usage, json!({"space": space}))?;
    }
    write_sites(report, sheet)?;
    report.pools.iter().try_for_each(|pool| sheet.row("pools", pool, Value::Null))?;
    report.virtual_memory.iter().try_for_each(|row| sheet.row("virtual_memory", row, Value::Null))?;
    for row in &report.out_of_memory {
        sheet.row("out_of_memory", row, json!({"stack": stack_text(row.failures.stack.as_deref())}))?;
        for holder in &row.holders {
            let (name, stack) = (holder.origin.place_text(), stack_text(holder.origin.stack.as_deref()));
            sheet.row("holders", holder, json!({"name": name, "stack": stack, "last_ns": row.failures.last_ns}))?;
        }
    }
    for row in &report.bad_frees {
        let stack = stack_text(row.failures.stack.as_deref());
        sheet.row("bad_frees", row, json!({"free_kind": row.kind, "stack": stack, "note": row.headline()}))?;
    }
    Ok(())
}

fn write_sites(report: &Report, sheet: &mut Sheet<'_>) -> io::Result<()> {
    report.scans.iter().try_for_each(|scan| sheet.row("scans", scan, json!({"skipped": scan.skipped_text()})))?;
    report.leak_summary.iter().try_for_each(|total| sheet.row("leak_summary", total, Value::Null))?;
    report.suppressed.iter().try_for_each(|total| sheet.row("suppressed", total, Value::Null))?;
    report.leaks.iter().try_for_each(|row| leak(sheet, "leaks", row))?;
    report.churn.iter().try_for_each(|row| churn(sheet, "churn", row))?;
    report.peak.iter().try_for_each(|row| peak(sheet, "peak", row))
}

pub(super) fn leak(sheet: &mut Sheet<'_>, table: &str, row: &Leak) -> io::Result<()> {
    let texts = json!({"name": row.place_text(), "stack": stack_text(row.stack.as_deref())});
    sheet.row(table, Leak { stack: None, ..row.clone() }, texts)
}

pub(super) fn churn(sheet: &mut Sheet<'_>, table: &str, row: &Churn) -> io::Result<()> {
    let texts = json!({
        "name": row.origin.place_text(),
        "stack": stack_text(row.origin.stack.as_deref()),
        "sizes": histogram_text(&row.sizes),
        "lifetimes_ns": histogram_text(&row.lifetimes_ns),
    });
    sheet.row(table, Churn { origin: without_stack(&row.origin), ..row.clone() }, texts)
}

pub(super) fn peak(sheet: &mut Sheet<'_>, table: &str, row: &Peak) -> io::Result<()> {
    let texts = json!({"name": row.origin.place_text(), "stack": stack_text(row.origin.stack.as_deref())});
    sheet.row(table, Peak { origin: without_stack(&row.origin), ..*row }, texts)
}

fn without_stack(origin: &Origin) -> Origin {
    Origin { stack: None, ..origin.clone() }
}
