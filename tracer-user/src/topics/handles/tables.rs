//! The tables of handles that were never destroyed, and of those that a rule suppresses.

use serde_json::json;

use crate::report::{
    Handles, SuppressedHandles,
    tables::{column::*, *},
};

pub static HANDLES: Table<Handles> = Table {
    about: About {
        key: "handles",
        title: "Handles",
        caption: "never destroyed, by creating stack",
        why_no_stack: "No stack was recorded.",
        layout: Layout::Paragraphs,
        text_rows: 10,
        opened_rows: 10,
        summary_rows: 3,
        ..About::DEFAULT
    },
    rows: |report| (&report.handles).into(),
    columns: &[
        (
            place("created at", NAME).means("The line that created them. It need not be the one that keeps them."),
            |row| row.place_text().into(),
        ),
        (pid(5), |row| row.pid.into()),
        (label("handle", 1), |row| row.kind.noun().into()),
        (count("kept", 1).main(), |row| row.count.into()),
        (count("created", 4), |row| row.created.into()),
        (trend(2).means("Where the site's live handles are heading, and whether that counts as a leak."), |row| {
            Value::Words(row.status_text().into(), row.per_second, if row.leaking { Tone::Alert } else { Tone::Dim })
        }),
    ],
    csv: Csv::Members(|row| members(row, json!({"name": row.place_text()}))),
    stack: |row| row.stack.as_ref(),
    identity: Some(|row| {
        identity_of((row.pid, row.device, &row.function, &row.released_by, stack_identity(row.stack.as_ref())))
    }),
    detail: |detail, row| {
        let headline = format!("{} from {}: {}", row.count_text(), row.place_text(), row.status_text());
        Detail { is_minor: !row.leaking && !row.grows(), ..detail }
            .headline(headline)
            .fact(row.origin_text())
            .facts([row.site_text()], Tone::Dim)
    },
    is_in_summary: |row| row.leaking,
    ..Table::DEFAULT
};

pub static SUPPRESSED: Table<SuppressedHandles> = Table {
    about: About {
        key: "suppressed_handles",
        title: "Suppressed handles",
        presence: |_, medium| Presence::only_if(medium != Medium::Ui),
        text_rows: 10,
        ..About::DEFAULT
    },
    rows: |report| (&report.suppressed_handles).into(),
    columns: &[
        (label("rule", NAME), |row| row.rule.as_str().into()),
        (label("source", 2), |row| row.source.as_str().into()),
        (label("handle", 1), |row| row.kind.noun().into()),
        (count("kept", 1).main(), |row| row.count.into()),
    ],
    csv: Csv::Members(|row| json!(row)),
    ..Table::DEFAULT
};
