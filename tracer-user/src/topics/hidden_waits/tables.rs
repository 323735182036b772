//! The table of hidden waits.

use serde_json::json;

use super::rows::HiddenWait;
use crate::report::{
    place_text,
    tables::{column::*, *},
};

pub static HIDDEN_WAITS: Table<HiddenWait> = Table {
    about: About {
        key: "hidden_waits",
        title: "Hidden waits",
        short_title: Some("Hidden"),
        caption: "copies that make the host wait for the GPU",
        tab: Tab::Calls,
        text_rows: 10,
        ..About::DEFAULT
    },
    rows: |report| (&report.hidden_waits).into(),
    columns: &[
        (code("at", NAME).means("The line that made the copy."), |row| place_text("a copy", row.stack.as_deref()).into()),
        (label("in", 2).means("The operation that waited, where PyTorch's own functions show it."), |row| row.operation.into()),
        (pid(5), |row| row.pid.into()),
        (count("waits", 3).means("How often the line waited."), |row| row.count.into()),
        (
            time("waited", 1).main().means(
                "The time in the copies and their waits. It is no loss if the GPU was busy, and had to be waited for somewhere.",
            ),
            |row| row.total_ns.into(),
        ),
        (time("longest", 4).means("The longest single wait."), |row| row.max_ns.into()),
        (
            time("GPU idle after", 1).key("lost_ns").means(
                "The host's work after each wait until it queued more, up to the wait's own time. Without the wait, the GPU \
                 could have worked meanwhile.",
            ),
            |row| row.lost_ns.into(),
        ),
    ],
    csv: Csv::Members(|row| members(row, json!({"name": row.operation}))),
    stack: |row| row.stack.as_ref(),
    ..Table::DEFAULT
};
