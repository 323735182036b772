//! The tables of PyTorch's tensors: what each GPU's memory is made of, which lines hold it, and the allocators' totals.

use std::{cmp::Reverse, io};

use serde_json::json;

use crate::{
    model::Trend,
    report::{
        Allocator, Leak, Picture, Report, json_name,
        tables::{column::*, *},
    },
    topics::memory::tables::{leak_detail, write_churn, write_leak, write_peak},
};

/// HTML and the UI draw these rows as bars.
pub static GPU_MEMORY: Table<Picture> = Table {
    about: About {
        key: "gpu_memory",
        title: "GPU memory of each process",
        caption: "absolute; the parts add up to NVML's figure",
        presence: |_, medium| Presence::only_if(medium == Medium::Text),
        notes: |report| pictures(report).iter().filter_map(Picture::nvml_note).collect(),
        has_notes_in_summary: true,
        text_rows: 8,
        summary_rows: 8,
        ..About::DEFAULT
    },
    rows: |report| pictures(report).into(),
    columns: &[
        (label("GPU", NAME), |row| row.device_text().into()),
        (pid(1), |row| row.pid.into()),
        (
            bytes("NVML", 1)
                .main()
                .means("What NVML says that the process holds on this GPU, which the parts add up to."),
            |row| row.nvml_bytes.into(),
        ),
        (bytes("tensors seen", 2), |row| row.tensor_bytes.into()),
        (bytes("earlier tensors", 2), |row| row.tensor_before_attach_bytes.into()),
        (bytes("free in cache", 2), |row| row.cache_free_bytes.into()),
        (bytes("outside PyTorch", 2), |row| row.outside_bytes.into()),
        (bytes("unexplained", 2), |row| row.unexplained_bytes.into()),
        (bytes("overcounted", 3).unless_zero(), |row| Value::or_blank(row.overcounted_bytes)),
    ],
    csv: Csv::Members(|row| json!(row)),
    ..Table::DEFAULT
};

fn pictures(report: &Report) -> &[Picture] {
    report.tensors.as_ref().map_or(&[], |tensors| &tensors.gpu_memory)
}

/// The UI has these rows among the leaks.
pub static TENSORS: Table<Leak> = Table {
    about: About {
        key: "tensor_sites",
        title: "Tensors",
        caption: "allocated while tracing and still held, by line; they lie inside device memory",
        presence: |report, medium| {
            if medium == Medium::Ui || report.tensors.is_none() { Presence::Never } else { Presence::Always }
        },
        why_empty: |report| report.why_no_tensors().into(),
        opened_rows: 5,
        summary_rows: 5,
        ..About::DEFAULT
    },
    rows: |report| report.tensors.as_ref().map_or(&[][..], |tensors| &tensors.sites).into(),
    columns: &[
        (place("allocated at", NAME), |row| row.place_text().into()),
        (pid(5), |row| row.pid.into()),
        (
            id("device", 5).when(|report, _| allocators(report).windows(2).any(|it| it[0].device != it[1].device)),
            |row| row.device.into(),
        ),
        (
            bytes("bytes", 1).main().means("What the line's tensors still hold, as PyTorch's allocator rounds it up."),
            |row| row.bytes.into(),
        ),
        (count("blocks", 3), |row| row.blocks.into()),
        (time("age", 4), |row| row.age_ns.into()),
        (trend(2), |row| Value::spelled(row.trend_text(), row.bytes_per_second)),
    ],
    csv: Csv::Rows(write_tensors),
    stack: |row| row.stack.as_ref(),
    detail: leak_detail,
    choose: |all, rows, most| {
        rows.sort_by_key(|row| Reverse((all[*row].trend == Some(Trend::Growing), all[*row].bytes)));
        rows.truncate(most);
    },
    ..Table::DEFAULT
};

/// Tensors lie inside device memory, so none is in a table of device memory.
fn write_tensors(report: &Report, sheet: &mut Sheet<'_>) -> io::Result<()> {
    let Some(tensors) = &report.tensors else { return Ok(()) };
    sheet.row("tensor_totals", tensors.totals, json!({"space": "tensor"}))?;
    tensors.sites.iter().try_for_each(|row| write_leak(sheet, "tensor_sites", row))?;
    tensors.stacks().try_for_each(|row| write_leak(sheet, "tensor_stacks", row))?;
    tensors.churn.iter().try_for_each(|row| write_churn(sheet, "tensor_churn", row))?;
    tensors.peak.iter().try_for_each(|row| write_peak(sheet, "tensor_peak", row))
}

fn allocators(report: &Report) -> &[Allocator] {
    report.tensors.as_ref().map_or(&[], |tensors| &tensors.allocators)
}

pub static ALLOCATORS: Table<Allocator> = Table {
    about: About {
        key: "tensor_allocators",
        title: "PyTorch's allocators",
        caption: "allocs, frees and the peak are since the attach",
        presence: |_, medium| Presence::only_if(medium != Medium::Ui),
        notes: |report| {
            let note = "Where earlier tensors are n/a, the bytes in tensors are since the attach too.";
            Vec::from_iter(
                allocators(report).iter().any(|row| row.allocated_before_bytes.is_none()).then(|| note.into()),
            )
        },
        text_rows: 64,
        ..About::DEFAULT
    },
    rows: |report| allocators(report).into(),
    columns: &[
        (label("backend", NAME), |row| json_name(&row.backend).into()),
        (pid(2), |row| row.pid.into()),
        (id("device", 2), |row| row.device.into()),
        (bytes("in tensors", 1).main(), |row| row.allocated_bytes.into()),
        (bytes("earlier tensors", 3), |row| row.allocated_before_bytes.into()),
        (bytes("reserved", 2).means("The device memory that PyTorch's cache holds, in tensors or free."), |row| {
            row.reserved_bytes.into()
        }),
        (bytes("peak", 4).means("The most that was in tensors at one moment since the attach."), |row| {
            row.peak_allocated_bytes.into()
        }),
        (count("allocs", 5), |row| row.allocs.into()),
        (count("frees", 5), |row| row.frees.into()),
        (error(), |row| Value::error(row.error_percent)),
    ],
    csv: Csv::Members(|row| json!(row)),
    ..Table::DEFAULT
};
