//! The tables of blocks that were never freed, of their classes after a scan, and of those that a rule suppresses.

use std::{cmp::Reverse, io};

use serde_json::json;

use crate::{
    model::Trend,
    probes::api::Space,
    report::{
        Class, ClassTotal, Leak, Report, Suppressed,
        tables::{column::*, *},
    },
    text::{self, counted},
};

pub static LEAKS: Table<Leak> = Table {
    about: About {
        key: "leaks",
        title: "Leaks",
        caption: "blocks never freed, by allocating stack",
        presence: |report, medium| Presence::always_if(medium != Medium::Text || could_have_leaks(report)),
        why_empty: |report| match report.tensors.is_some() && report.leak_rows().is_empty() {
            true => format!("Tensors: {} Other memory: {}", report.why_no_tensors(), report.why_no_leaks()),
            false => report.why_no_leaks().into(),
        },
        why_no_stack: "No stack was recorded.",
        layout: Layout::Paragraphs,
        opened_rows: usize::MAX,
        summary_rows: 3,
        ..About::DEFAULT
    },
    rows: |report| report.leak_rows().into(),
    columns: &[
        (place("allocated at", NAME), |leak| leak.place_text().into()),
        (label("space", 3), |leak| Value::toned(leak.space.name(), Tone::Dim)),
        (label("owner", 8), |leak| {
            Value::toned(leak.owner.as_deref().filter(|it| *it != "application").unwrap_or_default(), Tone::Dim)
        }),
        (pid(7), |leak| leak.pid.into()),
        (bytes("bytes", 1).main(), |leak| leak.bytes.into()),
        (error(), |row| Value::error(row.error_percent)),
        (count("blocks", 4), |leak| leak.blocks.into()),
        (bytes("peak", 6), |leak| Value::spelled(leak.peak_text(), Some(leak.peak_bytes as f64))),
        (time("age", 5), |leak| leak.age_ns.into()),
        (status("class", 1), class),
        (trend(2), short_trend),
    ],
    csv: Csv::Rows(|report, sheet| report.leaks.iter().try_for_each(|row| write_leak(sheet, "leaks", row))),
    stack: |leak| leak.stack.as_ref(),
    joined: |leak| &leak.stacks,
    identity: Some(|leak| identity_of(leak.id())),
    detail: leak_detail,
    related: |detail, leak, _| detail.facts(leak.pool.map(|pool| pool.advice()), Tone::Warning),
    // Text and HTML have a table of their own for tensors.
    is_reported: |leak| leak.space != Space::Tensor,
    choose: lost_first,
    ..Table::DEFAULT
};

fn could_have_leaks(report: &Report) -> bool {
    report.run.host || !report.calls.is_empty() || !report.scans.is_empty() || report.tensors.is_some()
}

/// Takes `most` lost rows and as many others, so that many small lost rows do not push out a large one that is not lost.
fn lost_first(all: &[Leak], rows: &mut Vec<usize>, most: usize) {
    let (mut lost, others): (Vec<usize>, Vec<usize>) = rows.iter().partition(|row| all[**row].class.is_lost());
    lost.sort_by_cached_key(|row| all[*row].urgency());
    *rows = lost.into_iter().take(most).chain(others.into_iter().take(most)).collect();
}

fn class(leak: &Leak) -> Value<'_> {
    let (word, tone) = match leak.class {
        Class::Definite => ("definite", Tone::Alert),
        Class::Indirect => ("indirect", Tone::Warning),
        Class::Possible => ("possible", Tone::Warning),
        Class::Reachable if leak.unverified => ("unverified", Tone::Warning),
        Class::Reachable => ("reachable", Tone::Dim),
        Class::Unscanned | Class::Uncertain => return Value::Blank,
    };
    Value::toned(word, tone)
}

fn short_trend(leak: &Leak) -> Value<'_> {
    let moving = |word: &'static str| leak.rate_text().map_or(word.into(), Into::into);
    let (words, tone) = match leak.trend {
        _ if leak.released_by.is_some() => ("released".into(), Tone::Dim),
        _ if leak.class == Class::Uncertain => ("uncertain".into(), Tone::Warning),
        _ if leak.pool.is_some() => ("pool growth".into(), Tone::Warning),
        Some(Trend::Growing) => (moving("growing"), Tone::Alert),
        Some(Trend::Shrinking) => (moving("shrinking"), Tone::Good),
        Some(Trend::Steady) => (leak.harmless_rise.map_or("steady", |rise| rise.word()).into(), Tone::Dim),
        None => return Value::Unknown,
    };
    Value::Words(words, leak.bytes_per_second, tone)
}

fn held_text(leak: &Leak) -> String {
    format!("{} in {}", text::bytes(leak.bytes), counted(leak.blocks, "block"))
}

pub fn leak_detail(detail: Detail, leak: &Leak) -> Detail {
    let (space, status) = (leak.space.name(), leak.status_text());
    let headline = match leak.verdict_text() {
        Some(verdict) => format!("{verdict}: {space} memory, {status}"),
        None => format!("{} of {space} memory: {status}", held_text(leak)),
    };
    let whose = if leak.stacks.len() < 2 { "this site" } else { "all stacks of this line" };
    let caption = |site: &Leak| match leak.stacks.len() < 2 {
        true => String::new(),
        false => format!("{}: {}", held_text(site), site.trend_text()),
    };
    detail
        .headline(headline)
        .facts(leak.owner_text(), Tone::Plain)
        .facts([leak.origin_text(), format!("{whose}: {}", leak.site_text())], Tone::Dim)
        .stacks(leak.sites(), |site| (site.stack.as_ref(), site.pid), caption)
}

/// Adds the stacks of those `leaks` that are still held.
pub fn holding<'a>(detail: Detail, leaks: impl Iterator<Item = &'a Leak>) -> Detail {
    let caption = |leak: &Leak| format!("{} of {}", held_text(leak), leak.origin_text());
    let held = leaks.flat_map(Leak::sites).filter(|leak| leak.released_by.is_none());
    Detail { why_no_stack: "No stack holds memory here.", ..detail }.stacks(
        held,
        |it| (it.stack.as_ref(), it.pid),
        caption,
    )
}

/// The detail of a frame of the flame graph.
pub fn held_under<'a>(name: &str, leaks: impl Iterator<Item = &'a Leak>) -> Detail {
    let mut leaks: Vec<_> = leaks.collect();
    leaks.sort_by_key(|leak| Reverse(leak.bytes));
    let held = text::bytes(leaks.iter().map(|leak| leak.bytes).fold(0, u64::saturating_add));
    let fact = format!("When this was opened, {held} was outstanding, in {}.", counted(leaks.len() as u64, "row"));
    holding(Detail::new(name).fact(fact), leaks.into_iter())
}

pub fn write_leak(sheet: &mut Sheet<'_>, table: &str, row: &Leak) -> io::Result<()> {
    let texts = json!({"name": row.place_text(), "stack": stack_text(row.stack.as_deref())});
    sheet.row(table, Leak { stack: None, stacks: Vec::new(), ..row.clone() }, texts)
}

pub static CLASSES: Table<ClassTotal> = Table {
    about: About {
        key: "leak_summary",
        title: "Leak summary",
        presence: |report, medium| {
            if medium == Medium::Ui || report.scans.is_empty() { Presence::Never } else { Presence::Always }
        },
        notes: |report| report.scans.iter().map(|scan| scan.text()).collect(),
        has_notes_in_summary: true,
        text_rows: usize::MAX,
        summary_rows: usize::MAX,
        ..About::DEFAULT
    },
    rows: |report| (&report.leak_summary).into(),
    columns: &[
        (label("space", 1), |total| total.space.name().into()),
        (label("class", NAME), |total| total.class.words().into()),
        (bytes("bytes", 1).main(), |total| total.bytes.into()),
        (count("blocks", 2), |total| total.blocks.into()),
    ],
    csv: Csv::Rows(|report, sheet| {
        report.scans.iter().try_for_each(|scan| sheet.row("scans", scan, json!({"skipped": scan.skipped_text()})))?;
        report.leak_summary.iter().try_for_each(|total| sheet.row("leak_summary", total, json!({})))
    }),
    ..Table::DEFAULT
};

pub static SUPPRESSED: Table<Suppressed> = Table {
    about: About {
        key: "suppressed",
        title: "Suppressed",
        presence: |_, medium| Presence::only_if(medium != Medium::Ui),
        notes: |report| Vec::from_iter(Suppressed::advice(&report.suppressed).map(String::from)),
        has_notes_in_summary: true,
        text_rows: 10,
        summary_rows: 10,
        ..About::DEFAULT
    },
    rows: |report| (&report.suppressed).into(),
    columns: &[
        (label("rule", NAME), |row| row.rule.as_str().into()),
        (label("source", 3), |row| row.source.as_deref().unwrap_or("built in").into()),
        (label("space", 2), |row| row.space.name().into()),
        (bytes("bytes", 1).main(), |row| row.bytes.into()),
        (count("blocks", 2), |row| row.blocks.into()),
    ],
    csv: Csv::Members(|row| json!(row)),
    ..Table::DEFAULT
};
