//! The rows of the task tree, regions, waits, calls in flight and marks.

use std::io;

use serde_json::{Value, json};

use super::{Sheet, stack_text};
use crate::report::{Growth, InFlight, Origin, Report, Task};

pub(super) fn write(report: &Report, sheet: &mut Sheet<'_>) -> io::Result<()> {
    // The number and the name of each node around the one at hand.
    let mut around = Vec::<(usize, &str)>::new();
    for (node, (depth, task)) in Task::outline(&report.tree).enumerate() {
        around.truncate(depth);
        let parent = around.last().map(|(node, _)| *node);
        around.push((node, &task.name));
        let path = around.iter().map(|(_, name)| *name).collect::<Vec<_>>().join(" > ");
        let fields = Task { name: task.name.clone(), children: Vec::new(), ..*task };
        sheet.row("tree", fields, json!({"node": node, "parent": parent, "depth": depth, "path": path}))?;
    }
    for region in &report.regions {
        sheet.row("regions", region, Value::Null)?;
        for (space, memory) in region.memory.iter().filter(|(_, memory)| memory.is_some_and(|it| it.allocs != 0)) {
            sheet.row("region_memory", memory, json!({"name": region.name, "kind": region.kind, "space": space}))?;
        }
        if let Some(tensors) = region.tensors.filter(|it| it.allocs != 0) {
            sheet.row(
                "region_tensors",
                tensors,
                json!({"name": region.name, "kind": region.kind, "space": "tensor"}),
            )?;
        }
    }
    report.waits.iter().try_for_each(|wait| sheet.row("waits", wait, Value::Null))?;
    for call in &report.in_flight {
        let stack = json!({"stack": stack_text(call.stack.as_deref())});
        sheet.row("in_flight", InFlight { stack: None, ..call.clone() }, stack)?;
    }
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
