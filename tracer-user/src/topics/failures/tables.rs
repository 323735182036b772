//! The tables of allocations that ran out of memory, and of frees that were refused.

use std::io;

use serde_json::json;

use crate::{
    report::{
        BadFree, Diagnosis, Failures, Holder, OutOfMemory, Report, json_name,
        tables::{column::*, *},
    },
    text::{self, counted},
    topics::calls::tables::place_of,
};

const FAILURES: About = About {
    is_urgent: true,
    why_no_stack: "No stack was recorded.",
    layout: Layout::Paragraphs,
    text_rows: 5,
    opened_rows: 5,
    summary_rows: 1,
    ..About::DEFAULT
};

fn identity(calls: &Failures) -> u64 {
    identity_of((calls.pid, &calls.name, calls.first_ns, stack_identity(calls.stack.as_ref())))
}

pub static OUT_OF_MEMORY: Table<OutOfMemory> = Table {
    about: About {
        key: "out_of_memory",
        title: "Out of memory",
        caption: "latest first, with the ledger at that moment",
        notes: |report| {
            let note = "The ledger lacks other processes, blocks from before the attach, the reserves of pools, and the \
                        driver's own memory. A caching allocator may recover from such a failure by emptying its cache.";
            Vec::from_iter(report.out_of_memory.iter().any(|row| row.diagnosis.is_none()).then(|| note.into()))
        },
        ..FAILURES
    },
    rows: |report| (&report.out_of_memory).into(),
    columns: &[
        (code("function", NAME), |row| (&row.failures.name).into()),
        (place("called at", 3), |row| place_of(row.failures.stack.as_deref())),
        (pid(6), |row| row.failures.pid.into()),
        (count("count", 2), |row| row.failures.count.into()),
        (time("last at", 5), |row| row.failures.last_ns.into()),
        (bytes("asked for", 1), |row| row.requested_bytes.into()),
        (bytes("held then", 4), |row| row.diagnosis.as_ref().map_or(row.live_bytes, |it| it.allocated_bytes).into()),
        (status("cause", 1), |row| {
            Value::or_blank(row.diagnosis.as_ref().map(|it| Value::toned(json_name(&it.cause), Tone::Alert)))
        }),
        (code("culprit", 7), |row| Value::or_blank(row.diagnosis.as_ref().and_then(Diagnosis::culprit_text))),
    ],
    csv: Csv::Rows(write_out_of_memory),
    stack: |row| row.failures.stack.as_ref(),
    identity: Some(|row| identity(&row.failures)),
    detail: |detail, row| {
        let (calls, diagnosis) = (&row.failures, row.diagnosis.as_ref());
        let held = |it: &Holder| format!("Held then: {} in {}", text::bytes(it.bytes), counted(it.blocks, "block"));
        detail
            .headline(format!("{}; {}.", row.headline(), calls.when_text()))
            .facts(diagnosis.map(Diagnosis::text), Tone::Alert)
            .facts(row.holders.iter().map(|it| format!("{} by {}", held(it), it.origin.place_text())), Tone::Dim)
            .stack(calls.stack.as_ref(), calls.pid, "The request that failed")
            .stack(diagnosis.and_then(|it| it.culprit_stack.as_ref()), calls.pid, "The culprit")
            .stacks(&row.holders, |holder| (holder.origin.stack.as_ref(), holder.origin.pid), held)
    },
    ..Table::DEFAULT
};

fn write_out_of_memory(report: &Report, sheet: &mut Sheet<'_>) -> io::Result<()> {
    for row in &report.out_of_memory {
        sheet.row("out_of_memory", row, json!({"stack": stack_text(row.failures.stack.as_deref())}))?;
        for holder in &row.holders {
            let (name, stack) = (holder.origin.place_text(), stack_text(holder.origin.stack.as_deref()));
            sheet.row("holders", holder, json!({"name": name, "stack": stack, "last_ns": row.failures.last_ns}))?;
        }
    }
    Ok(())
}

pub static BAD_FREES: Table<BadFree> = Table {
    about: About {
        key: "bad_frees",
        title: "Refused frees",
        notes: |report| {
            let has_none = report.bad_frees.iter().all(|row| row.failures.stack.is_none());
            Vec::from_iter(has_none.then(|| "--stacks all also records the stacks of frees.".into()))
        },
        ..FAILURES
    },
    rows: |report| (&report.bad_frees).into(),
    columns: &[
        (status("what failed", NAME).means("The free that CUDA refused, and why. It freed nothing."), |row| {
            row.headline().into()
        }),
        (place("called at", 2), |row| place_of(row.failures.stack.as_deref())),
        (pid(3), |row| row.failures.pid.into()),
        (count("count", 1).main(), |row| row.failures.count.into()),
    ],
    csv: Csv::Members(|row| members(row, json!({"free_kind": row.kind, "note": row.headline()}))),
    stack: |row| row.failures.stack.as_ref(),
    identity: Some(|row| identity(&row.failures)),
    detail: |detail, row| {
        let calls = &row.failures;
        Detail { title: calls.name.to_string(), ..detail }
            .headline(format!("{}; {}.", row.headline(), calls.when_text()))
            .stack(calls.stack.as_ref(), calls.pid, "The free that was refused")
            .stack(row.first_free_stack.as_ref(), calls.pid, "The first free")
            .stack(row.block.as_ref().and_then(|block| block.stack.as_ref()), calls.pid, "The allocation")
    },
    ..Table::DEFAULT
};
