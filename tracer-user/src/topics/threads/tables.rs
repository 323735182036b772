//! The table of a dump's threads.

use serde_json::json;

use super::rows::{Thread, ThreadGroup, thread_groups};
use crate::{
    report::tables::{column::*, *},
    text::{self, counted},
};

pub static THREADS: Table<ThreadGroup> = Table {
    about: About {
        key: "threads",
        title: "Threads",
        caption: "those with one stack together",
        tab: Tab::Tasks,
        is_urgent: true,
        layout: Layout::Paragraphs,
        text_rows: 40,
        opened_rows: 40,
        summary_rows: 5,
        ..About::DEFAULT
    },
    rows: |report| thread_groups(&report.threads).into(),
    columns: &[
        (place("at", NAME).means("The function that the threads are in, and the line of yours that called it."), |group| {
            group.first.place_text().into()
        }),
        (label("whose", 1).means("The ranks, or else the processes, that the threads belong to."), |group| group.whose.as_str().into()),
        (label("name", 4).means("The name that Python, or else the kernel, has for the first of the threads."), |group| group.first.name.as_str().into()),
        (count("threads", 5).means("How many threads have this stack and this state."), |group| (group.count as u64).into()),
        (status("state", 3).means("What the kernel says of the threads, and the system call that they sleep in."), |group| {
            group.first.state_text().into()
        }),
        (
            status("motion", 2).means(
                "Whether the threads woke, or their Python frames changed, while they were watched. A thread that did not \
                 move need not be stuck: it may wait for work, or for something slow.",
            ),
            |group| group.first.motion_text().into(),
        ),
    ],
    csv: Csv::Rows(|report, sheet| {
        report.threads.iter().try_for_each(|row| {
            let note = format!("{}, {}", row.state_text(), row.motion_text());
            let cells = json!({"thread": row.tid, "note": note, "stack": stack_text(row.stack.as_deref())});
            sheet.row("threads", Thread { stack: None, ..row.clone() }, cells)
        })
    }),
    stack: |group| group.first.stack.as_ref(),
    identity: Some(|group| identity_of((group.first.process, group.first.tid))),
    detail: |detail, ThreadGroup { first, count, whose }| {
        let which = match count {
            _ if first.tid == first.pid.0 => String::new(),
            1 => format!(", thread {} ({})", first.tid, first.name),
            _ => format!(", {} such as {}", counted(*count as u64, "thread"), first.name),
        };
        let when = first.at_ns.map(|at_ns| format!(" from {} into the run", text::duration(at_ns))).unwrap_or_default();
        let watched = text::duration(first.watched_ns);
        let fact = format!("{}; {}, watched for {watched}{when}", first.state_text(), first.motion_text());
        // Libraries keep many idle threads, whose whole stacks would crowd out the program's own.
        let is_minor = first.tid != first.pid.0 && first.state == "sleeping" && !first.has_python();
        Detail { is_minor, ..detail }
            .headline(format!("{whose}{which} at {}", first.place_text()))
            .fact(fact)
            .stack(first.stack.as_ref(), Some(first.pid), "")
    },
    ..Table::DEFAULT
};
