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
    for leak in &report.leaks {
        let texts = json!({"name": leak.place_text(), "stack": stack_text(leak.stack.as_deref())});
        sheet.row("leaks", Leak { stack: None, ..leak.clone() }, texts)?;
    }
    let without_stack = |origin: &Origin| Origin { stack: None, ..origin.clone() };
    for row in &report.churn {
        let texts = json!({
            "name": row.origin.place_text(),
            "stack": stack_text(row.origin.stack.as_deref()),
            "sizes": histogram_text(&row.sizes),
            "lifetimes_ns": histogram_text(&row.lifetimes_ns),
        });
        sheet.row("churn", Churn { origin: without_stack(&row.origin), ..row.clone() }, texts)?;
    }
    for row in &report.peak {
        let texts = json!({"name": row.origin.place_text(), "stack": stack_text(row.origin.stack.as_deref())});
        sheet.row("peak", Peak { origin: without_stack(&row.origin), ..*row }, texts)?;
    }
    Ok(())
}
