//! What each site gained from one mark to the next, or from the last mark to now.

use std::io;

use serde_json::json;

use crate::{
    report::{
        Growth, Origin, Report,
        tables::{column::*, *},
    },
    text::{self, counted, duration},
    topics::memory::tables::{origin_detail, origin_identity},
};

#[derive(Clone)]
pub struct GrowthRow {
    /// 0 is the start of the run.
    from: u32,
    to: Option<u32>,
    growth: Growth,
}

impl GrowthRow {
    /// The latest stretch comes first.
    fn all(report: &Report) -> Vec<Self> {
        let number_before = |at: usize| report.marks[..at].last().map_or(0, |before| before.number);
        let since = report.since_mark.iter().filter(|growth| !report.is_segment(&growth.origin));
        let between = report.marks.iter().enumerate().rev().flat_map(|(at, mark)| {
            report.grown_rows(mark).into_iter().map(move |growth| (at, Some(mark.number), growth))
        });
        let rows = since.map(|growth| (report.marks.len(), None, growth)).chain(between);
        rows.map(|(at, to, growth)| Self { from: number_before(at), to, growth: growth.clone() }).collect()
    }
}

pub static GROWTH: Table<GrowthRow> = Table {
    about: About {
        key: "growth",
        title: "Growth",
        caption: "between marks",
        needs_every_site: true,
        presence: |report, medium| Presence::always_if(medium == Medium::Ui || !report.marks.is_empty()),
        why_empty: |report| match (report.marks.is_empty(), report.is_live) {
            (true, true) => "Press m to set a mark. The sites that grow from then on appear here.".into(),
            (true, false) => "No mark was set. While tracing, m or SIGUSR1 sets one.".into(),
            (false, true) => "No site has grown.".into(),
            (false, false) => "No site grew up to a mark.".into(),
        },
        why_no_stack: "No stack was recorded.",
        notes: notes_on_marks,
        text_rows: 10,
        ..About::DEFAULT
    },
    rows: |report| GrowthRow::all(report).into(),
    columns: &[
        (label("marks", 1).group(), |row| match (row.from, row.to) {
            (from, None) => Value::toned(format!("since mark {from}"), Tone::Accent),
            (0, Some(to)) => Value::toned(format!("before mark {to}"), Tone::Dim),
            (from, Some(to)) => Value::toned(format!("mark {from} to {to}"), Tone::Dim),
        }),
        (place("allocated at", NAME), |row| row.growth.origin.place_text().into()),
        (label("space", 2), |row| Value::toned(row.growth.origin.space.name(), Tone::Dim)),
        (pid(5), |row| row.growth.origin.pid.into()),
        (bytes("grew", 1).main(), |row| {
            Value::spelled(format!("+{}", text::bytes(row.growth.bytes)), Some(row.growth.bytes as f64))
        }),
        (count("blocks", 3).means("How many blocks the site gained or lost in that time."), |row| {
            Value::spelled(format!("{:+}", row.growth.blocks), Some(row.growth.blocks as f64))
        }),
        (bytes("live", 4).means("What the site held at the end of that time."), |row| row.growth.live_bytes.into()),
    ],
    csv: Csv::Rows(write_marks),
    stack: |row| row.growth.origin.stack.as_ref(),
    identity: Some(|row| identity_of((row.from, origin_identity(&row.growth.origin)))),
    detail: |detail, row| origin_detail(detail, &row.growth.origin),
    // The time since the last mark is for the UI. JSON and CSV do not have it.
    is_reported: |row| row.to.is_some(),
    ..Table::DEFAULT
};

fn notes_on_marks(report: &Report) -> Vec<String> {
    let notes = report.marks.iter().map(|mark| {
        let remark = match mark.unlisted {
            0 if mark.grew.is_empty() && mark.tensors.is_empty() => " Nothing that was traced grew up to it.".into(),
            0 => String::new(),
            sites => format!(" Not listed: {} that grew less up to it.", counted(sites, "site")),
        };
        format!("Mark {} was at {}.{remark}", mark.number, duration(mark.at_ns))
    });
    notes.collect()
}

fn write_marks(report: &Report, sheet: &mut Sheet<'_>) -> io::Result<()> {
    for mark in &report.marks {
        sheet.row("marks", (), json!({"index": mark.number, "at_ns": mark.at_ns}))?;
        let tensors = mark.tensors.iter().map(|row| ("tensor_growth", row));
        for (table, row) in mark.grew.iter().map(|row| ("growth", row)).chain(tensors) {
            let stack = stack_text(row.origin.stack.as_deref());
            let texts = json!({"index": mark.number, "name": row.origin.place_text(), "stack": stack});
            sheet.row(table, Growth { origin: Origin { stack: None, ..row.origin.clone() }, ..*row }, texts)?;
        }
    }
    Ok(())
}
