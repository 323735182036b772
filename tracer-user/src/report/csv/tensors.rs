//! The rows of PyTorch's tensors. They lie inside device memory, so none is in a table of device memory.

use std::io;

use serde_json::{Value, json};

use super::{Sheet, memory};
use crate::report::{Leak, Report};

pub(super) fn write(report: &Report, sheet: &mut Sheet<'_>) -> io::Result<()> {
    let Some(tensors) = &report.tensors else { return Ok(()) };
    sheet.row("tensor_totals", tensors.totals, json!({"space": "tensor"}))?;
    tensors.allocators.iter().try_for_each(|row| sheet.row("tensor_allocators", row, Value::Null))?;
    tensors.gpu_memory.iter().try_for_each(|row| sheet.row("gpu_memory", row, Value::Null))?;
    for place in &tensors.sites {
        memory::leak(sheet, "tensor_sites", &Leak { stacks: Vec::new(), ..place.clone() })?;
    }
    tensors.stacks().try_for_each(|row| memory::leak(sheet, "tensor_stacks", row))?;
    tensors.churn.iter().try_for_each(|row| memory::churn(sheet, "tensor_churn", row))?;
    tensors.peak.iter().try_for_each(|row| memory::peak(sheet, "tensor_peak", row))
}
