//! The tables that have a row for every site: what it held at the peak, and how much came and went.

use std::{cmp::Reverse, io};

use serde_json::json;

use crate::{
    probes::api::Space,
    report::{
        Bucket, Churn, Origin, Peak, Report, or_unknown,
        tables::{column::*, *},
    },
    text::{self, duration},
};

const BY_SITE: About = About {
    needs_every_site: true,
    presence: |_, medium| Presence::always_if(medium == Medium::Ui),
    why_empty: |report| report.why_no_leaks().into(),
    why_no_stack: "No stack was recorded.",
    text_rows: 5,
    ..About::DEFAULT
};

pub fn origin_identity(origin: &Origin) -> u64 {
    // A row of tensors is of a place, and its stack is whichever is the largest at the moment.
    if origin.space == Space::Tensor {
        return identity_of((origin.pid, origin.device, &origin.place));
    }
    identity_of((origin.pid, origin.space, origin.device, &origin.allocator, stack_identity(origin.stack.as_ref())))
}

pub fn origin_detail(detail: Detail, origin: &Origin) -> Detail {
    let (space, pid) = (origin.space.name(), or_unknown(origin.pid, |pid| pid.to_string()));
    detail.facts([format!("{space} memory from {}, pid {pid}", origin.allocator)], Tone::Dim)
}

/// Gives a row of tensors all the stacks of its place, each with its bytes, in place of the largest alone.
fn by_stack<'a>(mut detail: Detail, origin: &Origin, all: impl Iterator<Item = (&'a Origin, u64)>) -> Detail {
    if origin.space != Space::Tensor {
        return detail;
    }
    detail.traces.clear();
    let own = all.filter(|(stack, _)| origin.includes(stack));
    let caption = |(_, share)| format!("{} through this stack", text::bytes(share));
    detail.stacks(own, |(it, _)| (it.stack.as_ref(), it.pid), caption)
}

/// Such as `Sizes: 3 of 512 B to <1.0 KiB; 1 of 1.0 KiB to <2.0 KiB`.
pub fn spread(what: &str, buckets: &[Bucket], show: fn(u64) -> String) -> Option<String> {
    let parts = buckets.iter().map(|bucket| format!("{} of {}", text::count(bucket.count), bucket.range_text(show)));
    (!buckets.is_empty()).then(|| format!("{what}: {}", parts.collect::<Vec<_>>().join("; ")))
}

pub static PEAK: Table<Peak> = Table {
    about: About { key: "peak", title: "Peak", caption: "held when its space was fullest", ..BY_SITE },
    rows: |report| report.peak_rows().into(),
    columns: &[
        (place("allocated at", NAME), |row| row.origin.place_text().into()),
        (label("space", 2).group(), |row| Value::toned(row.origin.space.name(), Tone::Dim)),
        (pid(5), |row| row.origin.pid.into()),
        (bytes("bytes", 1).main(), |row| row.bytes.into()),
        (count("blocks", 3).means("How many blocks the site held at that moment."), |row| row.blocks.into()),
        (percent("share", 4).means("The site's part of all that its space held at that moment."), |row| {
            (row.space_peak_bytes > 0).then(|| 100.0 * row.bytes as f64 / row.space_peak_bytes as f64).into()
        }),
    ],
    csv: Csv::Rows(|report, sheet| report.peak.iter().try_for_each(|row| write_peak(sheet, "peak", row))),
    stack: |row| row.origin.stack.as_ref(),
    identity: Some(|row| origin_identity(&row.origin)),
    detail: |detail, row| {
        origin_detail(detail.fact(format!("The peak was {}.", text::bytes(row.space_peak_bytes))), &row.origin)
    },
    related: |detail, row, report| {
        let stacks = report.tensors.iter().flat_map(|tensors| &tensors.peak_by_stack);
        by_stack(detail, &row.origin, stacks.map(|row| (&row.origin, row.bytes)))
    },
    ..Table::DEFAULT
};

pub fn write_peak(sheet: &mut Sheet<'_>, table: &str, row: &Peak) -> io::Result<()> {
    let texts = json!({"name": row.origin.place_text(), "stack": stack_text(row.origin.stack.as_deref())});
    sheet.row(table, Peak { origin: Origin { stack: None, ..row.origin.clone() }, ..*row }, texts)
}

pub static CHURN: Table<Churn> = Table {
    about: About {
        key: "churn",
        title: "Churn",
        caption: "allocated over the run",
        notes: notes_on_repeats,
        ..BY_SITE
    },
    rows: |report| report.churn_rows().into(),
    columns: &[
        (place("allocated at", NAME), |row| row.origin.place_text().into()),
        (label("space", 3).group(), |row| Value::toned(row.origin.space.name(), Tone::Dim)),
        (pid(7), |row| row.origin.pid.into()),
        (count("allocs", 2), |row| row.allocs.into()),
        (error(), |row| Value::error(row.error_percent)),
        (count("frees", 4), |row| row.frees.into()),
        (bytes("allocated", 1).main(), |row| row.bytes_allocated.into()),
        (bytes("freed", 6), |row| row.bytes_freed.into()),
        (count("repeats", 5).unless_zero(), |row| row.repeats.into()),
        (bytes("usual size", 8), |row| commonest(&row.sizes, text::bytes)),
        (time("usual lifetime", 9), |row| commonest(&row.lifetimes_ns, duration).only_if(row.frees > 0)),
    ],
    csv: Csv::Rows(|report, sheet| report.churn.iter().try_for_each(|row| write_churn(sheet, "churn", row))),
    stack: |row| row.origin.stack.as_ref(),
    identity: Some(|row| origin_identity(&row.origin)),
    detail: |detail, row| {
        let spreads = [spread("Sizes", &row.sizes, text::bytes), spread("Lifetimes", &row.lifetimes_ns, duration)];
        origin_detail(detail.facts(row.repeats_text(), Tone::Plain), &row.origin)
            .facts(spreads.into_iter().flatten(), Tone::Dim)
    },
    related: |detail, row, report| {
        let stacks = report.tensors.iter().flat_map(|tensors| &tensors.churn_by_stack);
        by_stack(detail, &row.origin, stacks.map(|row| (&row.origin, row.bytes_allocated)))
    },
    // A site that has freed nothing is among the leaks, with the same figures.
    is_reported: |row| row.bytes_freed > 0,
    ..Table::DEFAULT
};

/// The range that most values are in.
fn commonest<'a>(buckets: &[Bucket], show: fn(u64) -> String) -> Value<'a> {
    let bucket = buckets.iter().max_by_key(|bucket| bucket.count);
    bucket.map(|bucket| Value::spelled(bucket.range_text(show), Some(bucket.min as f64))).into()
}

/// Tensors are left out, since repeating a size is what their cache is for.
fn notes_on_repeats(report: &Report) -> Vec<String> {
    let mut rows: Vec<_> = report.churn.iter().filter(|row| row.repeats > 0).collect();
    rows.sort_by_key(|row| Reverse((row.repeats_ns, row.repeats)));
    let notes = rows.iter().filter_map(|row| Some(format!("{}: {}.", row.origin.place_text(), row.repeats_text()?)));
    notes.take(BY_SITE.text_rows).collect()
}

pub fn write_churn(sheet: &mut Sheet<'_>, table: &str, row: &Churn) -> io::Result<()> {
    let texts = json!({
        "name": row.origin.place_text(),
        "stack": stack_text(row.origin.stack.as_deref()),
        "sizes": histogram_text(&row.sizes),
        "lifetimes_ns": histogram_text(&row.lifetimes_ns),
    });
    sheet.row(table, Churn { origin: Origin { stack: None, ..row.origin.clone() }, ..row.clone() }, texts)
}
