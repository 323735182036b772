//! The table of `--profile`.

use serde_json::json;

use super::rows::{Line, Sampled, by_line};
use crate::report::{
    place_text,
    tables::{column::*, *},
};

pub static PROFILE: Table<Line> = Table {
    about: About {
        key: "profile",
        title: "Profile",
        caption: "estimated from samples, and added up over threads",
        tab: Tab::Tasks,
        needs_every_site: true,
        presence: |report, _| Presence::always_if(report.has_profile),
        ..About::DEFAULT
    },
    rows: |report| by_line(&report.profile).into(),
    columns: &[
        (code("at", NAME).means("The line at which threads were found."), |line| {
            place_text("a thread", line.first.stack.as_deref()).into()
        }),
        (pid(4), |line| line.first.pid.into()),
        (time("on CPU", 1).main().means("The time for which threads ran there, or in what it calls."), |line| {
            line.on_cpu_ns.into()
        }),
        (time("off CPU", 2).means("The time for which threads slept there, or were preempted."), |line| {
            line.off_cpu_ns.into()
        }),
        (time("in gaps", 3).means("The part of both times that lay in a gap between CUDA calls."), |line| {
            line.in_gaps_ns.into()
        }),
    ],
    csv: Csv::Rows(|report, sheet| {
        report.profile.iter().try_for_each(|row| {
            let cells = json!({"stack": stack_text(row.stack.as_deref())});
            sheet.row("profile", Sampled { stack: None, ..row.clone() }, cells)
        })
    }),
    stack: |line| line.first.stack.as_ref(),
    ..Table::DEFAULT
};
