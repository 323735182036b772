//! The handles that were never destroyed.

use crate::report::html::page::Page;

pub fn table(page: &mut Page<'_>) {
    let report = page.report;
    page.table("Handles never destroyed", &report.handles)
        .code("site", |row| row.place_text())
        .pid(|row| row.pid)
        .text("handle", |row| row.kind.noun().into())
        .count("kept", |row| row.count)
        .bar()
        .trend(|row| (row.status_text(), row.per_second))
        .count("created", |row| row.created)
        .details(|row| [row.site_text(), row.origin_text()])
        .stack(|row| row.stack.as_deref())
        .add();
    page.list("Suppressed handles", report.suppressed_handles.iter().map(|row| row.text()));
}
