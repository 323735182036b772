//! The tables of time on the GPU, and of the delays before it.

use serde_json::json;

use crate::{
    report::{
        GpuRow, Report, extent_text,
        tables::{column::*, *},
    },
    topics::{calls::tables::ONLY_ALLOCATIONS, kernels::tables::extent_cell},
};

fn work(report: &Report) -> &[GpuRow] {
    report.gpu_timing.as_ref().map_or(&[], |timing| &timing.work)
}

fn work_text(row: &GpuRow) -> Value<'_> {
    match row.grid.zip(row.block) {
        Some((grid, block)) => format!("{} <<<{}, {}>>>", row.name, extent_text(grid), extent_text(block)).into(),
        None => row.name.as_str().into(),
    }
}

const ON_THE_GPU: &str = "Time from start to end on the GPU, as CUPTI reports it. It is not host time, and since work \
                          overlaps, totals can exceed the run's length.";

pub static GPU_TIME: Table<GpuRow> = Table {
    about: About {
        key: "gpu_timing",
        title: "GPU time",
        caption: "from CUPTI",
        tab: Tab::Kernels,
        presence: |report, _| Presence::always_if(report.gpu_timing.is_some()),
        why_empty: |report| match report.gpu_timing.as_ref().and_then(|timing| timing.lost_records) {
            None => "Unknown: CUPTI recorded in no process. The notes on quality say why.".into(),
            Some(_) => "None: CUPTI delivered no record.".into(),
        },
        why_no_stack: ONLY_ALLOCATIONS,
        text_rows: 40,
        opened_rows: 5,
        summary_rows: 5,
        ..About::DEFAULT
    },
    rows: |report| work(report).into(),
    columns: &[
        (code("work", NAME).long(), work_text),
        (pid(8), |row| row.pid.into()),
        (id("device", 8), |row| row.device.into()),
        (count("count", 2).means("How often this work ran on the GPU."), |row| row.count.into()),
        (count("timed", 4), |row| Value::from(row.timed).only_if(row.timed != row.count)),
        (time("total", 1).main().means(ON_THE_GPU), |row| row.total_ns.into()),
        (time("mean", 3).means(ON_THE_GPU), |row| row.mean_ns.into()),
        (time("max", 9).means(ON_THE_GPU), |row| row.max_ns.into()),
        (bytes("bytes", 6), |row| Value::or_blank(row.bytes)),
        (rate("bandwidth", 5).means("Bytes over the time on the GPU."), |row| {
            Value::from(row.bytes_per_second).only_if(row.bytes.is_some())
        }),
        (code("launched by", 7), |row| row.launched_by.as_ref().into()),
    ],
    csv: Csv::Members(|row| members(row, json!({"grid": extent_cell(row.grid), "block": extent_cell(row.block)}))),
    stack: |row| row.stack.as_ref(),
    identity: Some(identity),
    ..Table::DEFAULT
};

fn identity(row: &GpuRow) -> u64 {
    let stack = stack_identity(row.stack.as_ref());
    identity_of((&row.name, row.pid, row.device, row.grid, row.block, &row.launched_by, stack))
}

pub static DELAYS: Table<GpuRow> = Table {
    about: About {
        key: "gpu_delays",
        title: "Delay before the GPU started",
        short_title: Some("Delays"),
        caption: "means",
        tab: Tab::Kernels,
        why_no_stack: ONLY_ALLOCATIONS,
        text_rows: 40,
        ..About::DEFAULT
    },
    rows: |report| {
        work(report).iter().filter(|row| row.start_delay_ns.or(row.queue_delay_ns).is_some()).cloned().collect()
    },
    columns: &[
        (code("work", NAME).long(), work_text),
        (pid(4), |row| row.pid.into()),
        (time("since call", 1).main(), |row| row.start_delay_ns.into()),
        (time("queued", 2), |row| row.queue_delay_ns.into()),
        (time("submitted", 3), |row| row.submit_delay_ns.into()),
    ],
    csv: Csv::None,
    stack: |row| row.stack.as_ref(),
    identity: Some(identity),
    ..Table::DEFAULT
};
