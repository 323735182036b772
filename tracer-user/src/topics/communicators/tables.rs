//! The table of a dump's NCCL communicators.

use serde_json::json;

use super::{
    findings::kinds_text,
    rows::{Communicator, State},
};
use crate::{
    report::{
        groups,
        tables::{column::*, *},
    },
    text,
    topics::threads::rows::listed,
};

/// The most runs of missing ranks, and the most different counts, that are spelled out for one communicator.
const MAX_NAMED: usize = 8;

fn state_text(state: State) -> &'static str {
    match state {
        State::Behind => "still, uneven",
        State::Mismatched => "still, kinds differ",
        State::DifferentTimes => "dumped at different times",
        State::Repeated => "a rank is there twice",
        State::Unknown => "unknown",
        State::Moving => "moving",
        State::Level => "still, level",
    }
}

fn collectives(row: &Communicator) -> Value<'_> {
    let counts = row.ranks.iter().map(|it| it.collectives);
    match counts.clone().min().flatten().zip(counts.max().flatten()) {
        Some((least, most)) if least < most => Value::spelled(format!("{least} to {most}"), Some(most as f64)),
        range => range.map(|(_, most)| Value::spelled(most.to_string(), Some(most as f64))).into(),
    }
}

fn missing_text(row: &Communicator) -> Option<String> {
    let run = |(first, last): &(u32, u32)| if first == last { first.to_string() } else { format!("{first}-{last}") };
    let runs = row.missing.iter().take(MAX_NAMED).map(run);
    let runs: Vec<_> = runs.chain((row.missing.len() > MAX_NAMED).then(|| "and more".into())).collect();
    let is_one = matches!(row.missing[..], [(first, last)] if first == last);
    (!runs.is_empty()).then(|| format!("rank{} {}", if is_one { "" } else { "s" }, runs.join(", ")))
}

pub static COMMUNICATORS: Table<Communicator> = Table {
    about: About {
        key: "communicators",
        title: "NCCL communicators",
        short_title: Some("NCCL"),
        caption: "ranks are numbered within each",
        tab: Tab::Tasks,
        is_urgent: true,
        summary_rows: 5,
        ..About::DEFAULT
    },
    rows: |report| (&report.communicators).into(),
    columns: &[
        (code("hash", NAME).means("NCCL's commHash, which is the same on every rank of a communicator."), |row| row.hash.as_str().into()),
        (count("ranks", 2).means("How many ranks the communicator has, in the dump or not."), |row| row.size.into()),
        (
            count("collectives", 2).means(
                "The fewest and the most collectives that a rank has launched. They need not have finished. Sends, \
                 receives and collectives in CUDA graphs are not counted.",
            ),
            collectives,
        ),
        (
            status("counts", 1).means(
                "Whether the counts of the ranks in the dump changed while they were watched, and if not, whether they agree.",
            ),
            |row| state_text(row.state).into(),
        ),
        (label("behind", 1).means("The ranks that have launched fewer collectives than another, while no count moved."), |row| {
            Value::toned(listed("rank", row.behind.iter().copied()), Tone::Warning).only_if(!row.behind.is_empty())
        }),
        (
            label("not in dump", 1).means("The ranks that have exited, run on another machine, were not chosen, or could not be read."),
            |row| Value::or_blank(missing_text(row)),
        ),
    ],
    csv: Csv::Rows(|report, sheet| {
        report.communicators.iter().try_for_each(|row| {
            let note = format!("{}; {}", text::counted(row.size.into(), "rank"), state_text(row.state));
            row.ranks.iter().try_for_each(|rank| {
                sheet.row("communicators", rank, json!({"name": row.hash, "count": rank.collectives, "note": note}))
            })
        })
    }),
    detail: |detail, row| {
        groups(&row.ranks, |it| Some(it.by_kind.clone())).iter().take(MAX_NAMED).fold(detail, |detail, alike| {
            detail.fact(format!("{}: {}", listed("rank", alike.iter().map(|it| it.rank)), kinds_text(alike[0])))
        })
    },
    ..Table::DEFAULT
};
