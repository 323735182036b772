//! The rows of handles.

use std::io;

use serde_json::{Value, json};

use super::{Sheet, stack_text};
use crate::report::{Handles, Report};

pub(super) fn write(report: &Report, sheet: &mut Sheet<'_>) -> io::Result<()> {
    for row in &report.handles {
        let texts = json!({"name": row.place_text(), "stack": stack_text(row.stack.as_deref())});
        sheet.row("handles", Handles { stack: None, ..row.clone() }, texts)?;
    }
    report.suppressed_handles.iter().try_for_each(|row| sheet.row("suppressed_handles", row, Value::Null))
}
