//! The tables of `--page-faults`.

use serde_json::json;

use super::rows::{FaultSite, ThreadCounts};
use crate::report::{
    json_name, place_text,
    tables::{column::*, *},
};

const FAULTS: &str =
    "An estimate from one sample in 16. It leaves out the faults that the kernel takes inside system calls.";
const NOT_OFFERED: &str =
    "The count in user code. It is unknown where the processor offers no counters, as in most virtual machines.";

pub static PAGE_FAULTS: Table<FaultSite> = Table {
    about: About {
        key: "page_faults",
        title: "Page faults",
        short_title: Some("Faults"),
        caption: "estimated from samples",
        tab: Tab::Memory,
        summary_rows: 3,
        ..About::DEFAULT
    },
    rows: |report| report.page_faults.as_ref().map_or(&[][..], |faults| &faults.sites).into(),
    columns: &[
        (code("at", NAME).means("The line that touched the memory."), |site| place_text("an access", site.stack.as_deref()).into()),
        (pid(4), |site| site.pid.into()),
        (count("faults", 1).main().means(FAULTS), |site| site.count.into()),
        (label("access", 3).means("Whether the instruction read, wrote, or was itself being fetched."), |site| json_name(&site.access).into()),
        (
            label("kind", 2).means(
                "A first touch brings a page in. A copy on write gives the process a page of its own, in place of one that it \
                 shared since a fork, or had only read.",
            ),
            |site| site.kind.replace('_', " ").into(),
        ),
        (label("touched", 2).long().means("The traced block at the address, or else what was mapped there a moment later."), |site| {
            site.touched_text().into()
        }),
    ],
    csv: Csv::Members(|site| {
        members(site, json!({"block": null, "name": site.touched_text(), "address": site.addresses.map(|it| it.0)}))
    }),
    stack: |site| site.stack.as_ref(),
    detail: |detail, site| {
        let range = site.addresses.map(|(low, high)| format!("Addresses from {low:#x} to {high:#x} were sampled."));
        let block = site.block.as_ref().and_then(|block| block.stack.as_ref());
        (detail.facts(range, Tone::Plain))
            .stack(site.stack.as_ref(), site.pid, format!("The instruction at {:#x}:", site.instruction))
            .stack(block, site.pid, "The block's allocation:")
    },
    ..Table::DEFAULT
};

pub static THREAD_COUNTS: Table<ThreadCounts> = Table {
    about: About {
        key: "thread_counts",
        title: "Counts by thread",
        short_title: Some("By thread"),
        tab: Tab::Processes,
        text_rows: 10,
        ..About::DEFAULT
    },
    rows: |report| report.page_faults.as_ref().map_or(&[][..], |faults| &faults.threads).into(),
    columns: &[
        (
            label("thread", NAME)
                .key("thread")
                .means("The thread's id. A process's threads after the 256th share a row."),
            |row| row.tid.map_or("others".into(), |tid| tid.to_string().into()),
        ),
        (pid(3), |row| row.pid.into()),
        (count("faults", 1).main().key("count").means(FAULTS), |row| row.faults.into()),
        (count("instructions", 2).key("instructions").means(NOT_OFFERED), |row| row.instructions.into()),
        (count("cycles", 2).key("cycles").means(NOT_OFFERED), |row| row.cycles.into()),
    ],
    csv: Csv::Members(|row| members(row, json!({"thread": row.tid, "count": row.faults}))),
    ..Table::DEFAULT
};
