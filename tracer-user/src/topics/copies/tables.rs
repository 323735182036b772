//! The tables of copies: by kind, by direction and by size.

use serde_json::json;

use crate::{
    model::HostMemory,
    probes::api::Direction,
    report::{
        Bucket, Copies, Report, Transfer,
        tables::{column::*, *},
    },
    text,
    topics::{
        calls::tables::{ONLY_ALLOCATIONS, place_of},
        memory::tables::spread,
    },
};

pub static TRANSFERS: Table<Transfer> = Table {
    about: About {
        key: "transfers",
        title: "Copies",
        caption: "by kind",
        tab: Tab::Kernels,
        presence: |_, medium| Presence::always_if(medium == Medium::Ui),
        why_empty: |_| "No copy that is known to have succeeded.".into(),
        why_no_stack: ONLY_ALLOCATIONS,
        notes: notes_on_transfers,
        text_rows: usize::MAX,
        ..About::DEFAULT
    },
    rows: |report| (&report.transfers).into(),
    columns: &[
        (label("kind", NAME), |row| row.kind_text().into()),
        (count("count", 2), |row| row.count.into()),
        (error(), |row| Value::error(row.error_percent)),
        (bytes("bytes", 1).main(), |row| Value::spelled(row.bytes_text(), row.bytes.map(|bytes| bytes as f64))),
        (time("host time", 4), |row| row.total_ns.into()),
        (rate("bandwidth", 3), |row| row.bytes_per_second.into()),
        (
            place("most from", 5).means("The line that made most of these copies. Others may have made the rest."),
            |row| place_of(row.stack.as_deref()),
        ),
    ],
    csv: Csv::Members(|row| members(row, json!({"sizes": histogram_text(&row.sizes)}))),
    stack: |row| row.stack.as_ref(),
    identity: Some(|row| identity_of(row.kind_text())),
    detail: |detail, row| {
        let detail = detail.facts(spread("Sizes", &row.sizes, text::bytes), Tone::Dim);
        detail.stack(row.stack.as_ref(), None, "The stack that made most of them")
    },
    ..Table::DEFAULT
};

fn notes_on_transfers(report: &Report) -> Vec<String> {
    let bandwidth = "Bandwidth is bytes over host time. It is known only for synchronous copies with an end on the host, \
                     since the others return before they are done, and leaves out those that may have waited for earlier work.";
    let pageable = "Host memory is called pageable only if it cannot have been pinned unseen: under `gputrace run`, or \
                    with --host for heap blocks allocated since the attach. OpenCL does not say what it pins.";
    let has_unknown = report.transfers.iter().any(|row| row.host_memory == Some(HostMemory::Unknown));
    [bandwidth].into_iter().chain(has_unknown.then_some(pageable)).map(String::from).collect()
}

pub static DIRECTIONS: Table<Copies> = Table {
    about: About {
        key: "copies",
        title: "Copies by direction",
        short_title: Some("Directions"),
        tab: Tab::Kernels,
        presence: |_, medium| Presence::always_if(medium == Medium::Ui),
        why_empty: |_| "No copy.".into(),
        why_no_stack: ONLY_ALLOCATIONS,
        ..About::DEFAULT
    },
    rows: |report| (&report.copies).into(),
    columns: &[
        (label("direction", NAME), |row| row.direction.name().into()),
        (count("count", 3), |row| row.count.into()),
        (error(), |row| Value::error(row.error_percent)),
        (trouble("failed", 2), |row| row.failed.into()),
        (bytes("bytes", 1).main(), |row| Value::spelled(row.bytes_text(), row.bytes.map(|bytes| bytes as f64))),
        (rate("bandwidth", 4), |row| row.bytes_per_second.into()),
    ],
    csv: Csv::Members(|row| members(row, json!({"sizes": row.sizes.as_deref().map(histogram_text)}))),
    detail: |detail, row| {
        detail.facts(spread("Sizes", row.sizes.as_deref().unwrap_or_default(), text::bytes), Tone::Dim)
    },
    related: |detail, row, report| {
        let kinds = report.transfers.iter().filter(|kind| kind.direction == row.direction);
        detail.stacks(kinds, |kind| (kind.stack.as_ref(), None), |kind| format!("Most of {}", kind.kind_text()))
    },
    ..Table::DEFAULT
};

/// HTML and the UI have these in the details of the tables above.
pub static SIZES: Table<(Direction, Bucket)> = Table {
    about: About {
        key: "copy_sizes",
        title: "Copies by size",
        tab: Tab::Kernels,
        presence: |_, medium| Presence::only_if(medium == Medium::Text),
        text_rows: usize::MAX,
        ..About::DEFAULT
    },
    rows: |report| {
        report.copies.iter().flat_map(|row| row.sizes.iter().flatten().map(|bucket| (row.direction, *bucket))).collect()
    },
    columns: &[
        (label("direction", NAME), |(direction, _)| direction.name().into()),
        (bytes("size", 1), |(_, bucket)| Value::spelled(bucket.range_text(text::bytes), Some(bucket.min as f64))),
        (count("count", 1), |(_, bucket)| bucket.count.into()),
    ],
    csv: Csv::None,
    ..Table::DEFAULT
};
