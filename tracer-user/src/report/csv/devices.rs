//! The rows of GPUs, findings, correlation and the processes' counters.

use std::io;

use serde_json::json;

use super::{Sheet, stack_text};
use crate::report::{Finding, Report, SlowCall};

pub(super) fn write_gpus(report: &Report, sheet: &mut Sheet<'_>) -> io::Result<()> {
    for gpu in &report.gpus {
        for (metric, reading) in &gpu.metrics {
            sheet.row(
                "gpus",
                reading,
                json!({"index": gpu.index, "uuid": gpu.uuid, "name": gpu.name, "metric": metric}),
            )?;
        }
    }
    Ok(())
}

pub(super) fn write(report: &Report, sheet: &mut Sheet<'_>) -> io::Result<()> {
    for row in &report.findings {
        let texts = json!({"stack": stack_text(row.stack.as_deref())});
        sheet.row("findings", Finding { stack: None, ..row.clone() }, texts)?;
    }
    for row in &report.cuda_devices {
        sheet.row("cuda_devices", row, json!({"note": row.identity_text()}))?;
    }
    for row in &report.reconciliation {
        sheet.row("reconciliation", row.balance, json!({"pid": row.pid, "peak_nvml_bytes": row.peak_nvml_bytes}))?;
    }
    for call in &report.slow_calls {
        let cells = json!({"pid": call.pid, "name": call.name, "layer": call.layer, "at_ns": call.start_ns,
                           "total_ns": call.duration_ns, "gpus": null, "stack": stack_text(call.stack.as_deref())});
        sheet.row("slow_calls", SlowCall { stack: None, ..call.clone() }, cells.clone())?;
        for gpu in &call.gpus {
            for (metric, mean) in &gpu.metrics {
                let state = json!({"index": gpu.index, "metric": metric, "mean": mean, "stack": null});
                sheet.row("slow_call_gpus", &cells, state)?;
            }
        }
    }
    for row in &report.process_counters {
        let levels = row
            .memory
            .iter()
            .map(|(name, extent)| (&**name, extent))
            .chain(row.threads.iter().map(|it| ("threads", it)));
        for (metric, extent) in levels {
            sheet.row("process_counters", extent, json!({"pid": row.pid, "metric": metric}))?;
        }
        for (metric, value) in serde_json::to_value(row.activity)?.as_object().into_iter().flatten() {
            sheet.row("process_counters", (), json!({"pid": row.pid, "metric": metric, "value": value}))?;
        }
    }
    report
        .load_average
        .iter()
        .try_for_each(|load| sheet.row("process_counters", load, json!({"metric": "load_average"})))
}
