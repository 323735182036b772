//! Writes a diff as plain text.

use std::io;

use super::{CallChange, Diff, SiteChange, census::CensusChanges, handles::HandleChange};
use crate::{
    model::Amount,
    report::{
        Call,
        lines::{self, Lines},
        or_unknown,
        plain::{self, Folding},
    },
    text::{bytes, count, counted, duration},
};

const MAX_SITES: usize = 20;

pub(super) fn write(diff: &Diff, out: &mut Lines) -> io::Result<()> {
    for (label, side) in [("Before", &diff.before), ("After", &diff.after)] {
        let quality = match (side.complete, side.has_missed) {
            (true, _) => "complete",
            (false, true) => "INCOMPLETE, calls were or may have been missed",
            (false, false) => "SAMPLED, frequent calls are estimates",
        };
        out.line(&format!("{label:7} {} ({}, {quality})", side.name, duration(side.elapsed_ns)))?;
        for note in if side.complete { &side.omissions } else { &side.notes } {
            out.line(&format!("        - {}", note))?;
        }
    }
    if let Some(changes) = &diff.census {
        census(changes, out)?;
        if diff.leaks.is_empty() && diff.tensors.is_empty() && diff.handles.is_empty() && diff.calls.is_empty() {
            return Ok(());
        }
    }
    let folding = &mut Folding { all_frames: false, hint: Some("(--format json has the folded frames.)") };
    if !diff.tensors.is_empty() {
        sites("Tensors, matched by their lines; they lie inside device memory", &diff.tensors, folding, out)?;
    }
    sites("Outstanding blocks, matched by the names in their stacks", &diff.leaks, folding, out)?;
    handles(&diff.handles, folding, out)?;
    let remark = if diff.between_marks { "; the later percentiles are of the calls in between" } else { "" };
    out.heading(&format!("Calls, before -> after (host time{remark})"))?;
    diff.notes.iter().try_for_each(|note| out.line(&format!("  {note}")))?;
    lines::write_table(
        out,
        ["<function", "count", "change", "errors", "p50", "p99", "total"],
        diff.calls.iter().map(cells),
    )
}

fn census(changes: &CensusChanges, out: &mut Lines) -> io::Result<()> {
    if changes.partial {
        out.line("A census is partial, so a group may only seem to have changed.")?;
    }
    for (heading, rows) in [("Tensors by holder", &changes.tensors), ("Python objects by holder", &changes.objects)] {
        out.heading(heading)?;
        if rows.is_empty() {
            out.line("  No group changed.")?;
        }
        for row in rows.iter().take(MAX_SITES) {
            let [before, after] =
                [row.before, row.after].map(|it| format!("{} in {}", bytes(it.bytes), count(it.count)));
            out.line(&format!(
                "  {}  {} at {}: {before} -> {after}",
                signed(row.change_bytes, bytes),
                row.what,
                row.held_by
            ))?;
        }
        unlisted(rows.len(), out)?;
    }
    Ok(())
}

fn sites(heading: &str, sites: &[SiteChange], folding: &mut Folding, out: &mut Lines) -> io::Result<()> {
    out.heading(heading)?;
    if sites.is_empty() {
        out.line("  No site changed.")?;
    }
    for site in sites.iter().take(MAX_SITES) {
        out.line(&format!("  {}", headline(site)))?;
        plain::write_stack(site.stack.as_deref(), folding, out)?;
    }
    unlisted(sites.len(), out)
}

fn signed(change: i128, show: fn(u64) -> String) -> String {
    format!("{}{}", if change < 0 { '-' } else { '+' }, show(change.unsigned_abs() as u64))
}

fn headline(site: &SiteChange) -> String {
    let [before, after] = [site.before, site.after].map(|held| match held {
        None => "not traced".into(),
        Some(Amount { blocks: 0, .. }) => "nothing".into(),
        Some(held) => format!("{} in {}", bytes(held.bytes), counted(held.blocks, "block")),
    });
    let change = or_unknown(site.change_bytes, |change| signed(change, bytes));
    let caveat = if site.uncertain { " (uncertain: frees may have been missed)" } else { "" };
    format!("{change}  {} memory from {}: {before} -> {after}{caveat}", site.space.name(), site.allocator)
}

fn cells(change: &CallChange) -> [String; 7] {
    let sides = [&change.before, &change.after];
    let both = |value: fn(&Call) -> Option<u64>, show: fn(u64) -> String| {
        sides.map(|call| call.as_ref().map_or("-".into(), |call| or_unknown(value(call), show))).join(" -> ")
    };
    let [before, after] = sides.map(|call| call.as_ref().map_or(0, |call| i128::from(call.count)));
    let has_errors = sides.into_iter().flatten().any(|call| call.errors > Some(0));
    [
        change.name.to_string(),
        both(|call| Some(call.count), count),
        if before == after { String::new() } else { signed(after - before, count) },
        if has_errors { both(|call| call.errors, count) } else { String::new() },
        both(|call| call.p50_ns, duration),
        both(|call| call.p99_ns, duration),
        both(|call| call.total_ns, duration),
    ]
}

fn handles(changes: &[HandleChange], folding: &mut Folding, out: &mut Lines) -> io::Result<()> {
    if !changes.is_empty() {
        out.heading("Handles never destroyed, matched by the names in their stacks")?;
    }
    for row in changes.iter().take(MAX_SITES) {
        let [before, after] = [row.before, row.after].map(|held| held.map_or("not traced".into(), count));
        let change = or_unknown(row.change(), |change| signed(change, count));
        let caveat = if row.uncertain { " (uncertain: their destruction may have been missed)" } else { "" };
        out.line(&format!("  {change}  {} from {}: {before} -> {after}{caveat}", row.kind.noun(), row.function))?;
        plain::write_stack(row.stack.as_deref(), folding, out)?;
    }
    unlisted(changes.len(), out)
}

fn unlisted(rows: usize, out: &mut Lines) -> io::Result<()> {
    match rows.saturating_sub(MAX_SITES) {
        0 => Ok(()),
        more => out.line(&format!("  … and {} more: --format json lists them all", count(more as u64))),
    }
}
