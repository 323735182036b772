//! The report as one rectangular table. Columns have the names and values of the JSON; what is unknown is empty.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Report, Series, Subject, tables::Sheet};
use crate::topics::TABLES;

pub(super) fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut sheet = Sheet::new(out, TABLES.iter().flat_map(|table| table.headings()).map(|heading| heading.key))?;
    TABLES.iter().try_for_each(|table| table.write_csv(report, &mut sheet))?;
    write_run(report, &mut sheet)?;
    write_quality(report, &mut sheet)?;
    sheet.finish()
}

fn write_run(report: &Report, sheet: &mut Sheet<'_>) -> io::Result<()> {
    for (table, members) in [
        ("run", json!(report.run)),
        ("overhead", json!(report.overhead)),
        ("events", json!(report.events)),
        ("sampling", json!(report.sampling)),
    ] {
        for (name, value) in members.as_object().into_iter().flatten() {
            // `value` is all numbers, so that the column has one type.
            let cells = match value {
                Value::Bool(flag) => json!({"name": name, "value": u8::from(*flag)}),
                Value::Number(_) => json!({"name": name, "value": value}),
                _ => json!({"name": name, "note": value}),
            };
            sheet.row(table, (), cells)?;
        }
    }
    for series in Series::all(report) {
        let mut cells = match &series.subject {
            Subject::Memory(space) => json!({"subject": "memory", "space": space}),
            Subject::Calls(name) => json!({"subject": "calls", "name": name}),
            Subject::Copies(direction) => json!({"subject": "copies", "direction": direction}),
            Subject::Gpu(index) => json!({"subject": "gpu", "index": index}),
            Subject::Process(pid, _) => json!({"subject": "process", "pid": pid}),
            Subject::Run => json!({"subject": "run"}),
            Subject::Machine(name) => json!({"subject": "run", "hostname": name}),
            Subject::Tensors => json!({"subject": "tensors"}),
            Subject::Allocator(pid, _, device) => json!({"subject": "allocator", "pid": pid, "device": device}),
        };
        cells["metric"] = series.metric.into();
        series.points.iter().try_for_each(|point| sheet.row("series", point, cells.clone()))?;
    }
    Ok(())
}

fn write_quality(report: &Report, sheet: &mut Sheet<'_>) -> io::Result<()> {
    let quality = &report.quality;
    let mut row = |cells| sheet.row("quality", (), cells);
    // A number like the others, so that the column has one type.
    row(json!({"name": "complete", "value": u8::from(quality.complete)}))?;
    row(json!({"name": "elapsed_ns", "value": report.run.elapsed_ns}))?;
    row(json!({"name": "estimated_overhead_ns", "value": report.overhead.as_ref().map(|overhead| overhead.total_ns)}))?;
    for (name, value) in serde_json::to_value(&quality.counters)?.as_object().into_iter().flatten() {
        match value.as_object() {
            Some(causes) => causes
                .iter()
                .try_for_each(|(cause, value)| row(json!({"name": format!("{name}.{cause}"), "value": value})))?,
            None => row(json!({"name": name, "value": value}))?,
        }
    }
    report.run.label.iter().try_for_each(|label| row(json!({"name": "label", "note": label})))?;
    quality.notes.iter().try_for_each(|note| row(json!({"name": "note", "note": note})))
}
