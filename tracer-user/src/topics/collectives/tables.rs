//! The tables of NCCL's calls: by communicator and function, and the ranks' arrivals.

use serde_json::json;

use super::rows::{Collectives, Usage};
use crate::{
    report::{
        Report, UNKNOWN,
        tables::{column::*, *},
    },
    text,
};

const HASH: &str =
    "NCCL's commHash, which is the same on every rank of a communicator. It is unknown if it could not be read.";

fn usages(report: &Report) -> Vec<(String, Usage)> {
    let of_row = |row: &Collectives| {
        let hash = row.hash.clone().unwrap_or_else(|| UNKNOWN.into());
        row.functions.iter().map(|usage| (hash.clone(), usage.clone())).collect::<Vec<_>>()
    };
    report.collectives.iter().flat_map(of_row).collect()
}

pub static COLLECTIVES: Table<(String, Usage)> = Table {
    about: About {
        key: "collectives",
        title: "Collectives",
        caption: "host time, not the time that they take",
        tab: Tab::Tasks,
        ..About::DEFAULT
    },
    rows: |report| usages(report).into(),
    columns: &[
        (code("function", NAME), |(_, it)| (&it.name).into()),
        (code("communicator", 1).means(HASH), |(hash, _)| hash.as_str().into()),
        (id("rank", 2).means("The rank within the communicator."), |(_, it)| it.rank.into()),
        (pid(4), |(_, it)| it.pid.into()),
        (count("calls", 1).main().means("The calls that did not fail."), |(_, it)| it.count.into()),
        (bytes("bytes", 2).means("The counts that the calls gave, times the size of an element."), |(_, it)| {
            it.bytes.into()
        }),
        (
            time("host time", 3)
                .means("The time in the calls. Inside a group that is little, since ncclGroupEnd does the work."),
            |(_, it)| it.total_ns.into(),
        ),
    ],
    csv: Csv::Rows(|report, sheet| {
        let mut all = report.collectives.iter().flat_map(|row| row.functions.iter().map(move |usage| (row, usage)));
        all.try_for_each(|(Collectives { hash, size, compared, clock_error_ns, .. }, usage)| {
            sheet.row(
                "collectives",
                usage,
                json!({"hash": hash, "size": size, "compared": compared, "clock_error_ns": clock_error_ns}),
            )
        })
    }),
    ..Table::DEFAULT
};

fn clocks(row: &Collectives) -> Value<'_> {
    match row.clock_error_ns {
        Some(0) => Value::Blank,
        Some(ns) => format!("within {}", text::duration(ns)).into(),
        None => Value::toned("not synchronised", Tone::Warning),
    }
}

pub static ARRIVALS: Table<Collectives> = Table {
    about: About {
        key: "arrivals",
        title: "Arrivals",
        caption: "when the ranks call NCCL, in a sample of the collectives",
        tab: Tab::Tasks,
        ..About::DEFAULT
    },
    rows: |report| report.collectives.iter().filter(|row| row.ranks.len() > 1).cloned().collect(),
    columns: &[
        (code("communicator", NAME).key("hash").means(HASH), |row| row.hash.as_deref().into()),
        (count("ranks", 3).means("How many of the communicator's ranks were traced."), |row| (row.ranks.len() as u64).into()),
        (
            count("compared", 2).key("compared").means(
                "How many collectives were matched across those ranks. After a late attach that needs NCCL 2.26 or later.",
            ),
            |row| row.compared.into(),
        ),
        (id("most often last", 1).key("rank").means("The rank that was most often the last to call."), |row| {
            row.straggler.as_ref().map(|it| it.rank).into()
        }),
        (count("times", 2).key("last").means("How often that rank was the last."), |row| row.straggler.as_ref().map(|it| it.last).into()),
        (
            time("late by", 1).key("duration_ns").means(
                "The median of how long that rank then came after the others. A host that runs ahead of its GPU can be late \
                 at no cost.",
            ),
            |row| row.straggler.as_ref().map(|it| it.late_ns).into(),
        ),
        (status("clocks", 2).key("note").means("How far the clocks of different machines may be apart, by their kernels."), clocks),
        (status("differing", 1).key("error").long().means("The first collective whose arguments differ between ranks."), |row| {
            Value::or_blank(row.mismatches.first().map(|it| Value::toned(it.text(), Tone::Alert)))
        }),
    ],
    detail: |detail, row| detail.facts(row.mismatches.iter().map(|it| format!("Number {}: {}", it.number, it.text())), Tone::Alert),
    ..Table::DEFAULT
};
