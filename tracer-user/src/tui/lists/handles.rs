//! The streams, events, modules and the like that have not been destroyed.

use super::{Detail, Table, Value, key_of, stack_key};
use crate::{
    report::Handles,
    tui::style::{ALERT, DIM},
};

pub static HANDLES: Table<Handles> = Table {
    caption: "not destroyed",
    rows: |view| &view.report.handles,
    why_empty: |_| "No handle is left.".into(),
    columns: &[
        ("site", 0, |row| Value::text(row.place_text())),
        ("pid", 5, |row| Value::id(row.pid.map(|pid| pid.0))),
        ("handle", 1, |row| Value::text(row.kind.noun())),
        ("kept", 1, |row| Value::Count(Some(row.count))),
        ("created", 4, |row| Value::Count(Some(row.created))),
        ("trend", 2, |row| Value::Text(row.status_text().into(), if row.leaking { ALERT } else { DIM })),
    ],
    main: "kept",
    key: |row| key_of((row.pid, row.device, &row.function, &row.released_by, stack_key(row.stack.as_ref()))),
    depth: None,
    stack: |row| row.stack.as_deref(),
    detail: |row, _| {
        Detail::new(row.place_text())
            .fact(format!("{}: {}", row.count_text(), row.status_text()))
            .facts([row.site_text(), row.origin_text()], DIM)
            .stack(row.stack.as_ref(), row.pid, format!("Stack of {}", row.function))
            .or_else("No stack was recorded.")
    },
};
