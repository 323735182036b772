//! What the formats make of tensors. `tests/pytorch/exports.rs` has PyTorch's own tool read a snapshot.

use serde_json::Value;

use super::*;
use crate::{
    probes::api::Space,
    report::{Measure, Report, Series, Subject, fixture::*},
    target::{Pid, ProcessId},
};

fn export(recording: &Recording, format: Format, choice: Choice) -> Result<(Vec<u8>, String), Error> {
    let mut output = Vec::new();
    let notices = write_with_notices(recording, format, &Options { choice, ..Options::default() }, &mut output)?;
    Ok((output, notices.join("\n")))
}

fn only(space: Space) -> Choice {
    Choice { space: Some(space), ..Choice::default() }
}

/// The MiB of all stacks, the whole text, and the notices.
fn folded(recording: &Recording, choice: Choice) -> (u64, String, String) {
    let (output, notices) = export(recording, Format::Folded, choice).unwrap();
    let text = String::from_utf8(output).unwrap();
    let stacks = text.lines().filter(|line| !line.starts_with('#'));
    (stacks.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum::<u64>() / MIB, text, notices)
}

#[test]
fn tensors_are_exported_only_when_asked_for_and_the_default_says_so() {
    let recording = pytorch(20);
    let (mib, text, notices) = folded(&recording, Choice::default());
    assert!(mib == 192 && text.contains("--space tensor") && notices.contains("--space tensor"), "{text}");
    let (mib, text, notices) = folded(&recording, only(Space::Tensor));
    assert!(mib == 132 && text.contains("500.0 MiB is in tensors from before") && notices.is_empty(), "{text}");
    assert_eq!(folded(&recording, Choice { measure: Some(Measure::Time), ..Choice::default() }).2, "");
    assert_eq!(folded(&training(20), Choice::default()).2, "");
}

#[test]
fn a_space_that_is_empty_or_was_not_traced_is_said_to_be() {
    for format in Format::value_variants().iter().filter(|format| format.takes_space()) {
        assert!(export(&pytorch(4), *format, only(Space::Pinned)).unwrap().1.contains("no bytes"), "{format:?}");
        assert!(matches!(export(&training(4), *format, only(Space::Tensor)), Err(Error::NoTensors)), "{format:?}");
    }
}

#[test]
fn no_series_of_memory_is_of_tensors() {
    let series = Series::all(&Report::new(&pytorch(20)));
    let last = |wanted: fn(&Subject) -> bool| -> Vec<_> {
        series.iter().filter(|it| wanted(&it.subject)).map(|it| it.points[19].value as u64 / MIB).collect()
    };
    assert_eq!(last(|it| matches!(it, Subject::Memory(_))), [192]);
    assert_eq!(last(|it| matches!(it, Subject::Tensors | Subject::Allocator(..))), [132, 500, 632, 760]);
}

#[test]
fn a_snapshot_dates_its_blocks_by_the_history_of_their_stack() {
    let recording = pytorch(20);
    let (pickle, _) = export(&recording, Format::TorchSnapshot, Choice::default()).unwrap();
    let snapshot: Value = serde_pickle::from_slice(&pickle, serde_pickle::DeOptions::new()).unwrap();
    let events = snapshot["device_traces"][0].as_array().unwrap().iter();
    let start_us = recording.meta.run.started_unix_ns as u64 / 1000;
    let dated = events.filter(|event| event["frames"][0]["name"] == "softmax").map(|event| {
        ((event["time_us"].as_u64().unwrap() - start_us) * 1000 / TICK_NS, event["size"].as_u64().unwrap() / MIB)
    });
    assert_eq!(dated.collect::<Vec<_>>(), (1..=20).map(|tick| (tick, 2)).collect::<Vec<_>>());
}

#[test]
fn a_snapshot_of_several_processes_is_refused_with_their_pids() {
    let mut recording = pytorch(4);
    let (mut process, stats) = (recording.meta.processes[&PROCESS].clone(), recording.total.allocators[&(PROCESS, 0)]);
    process.pid = Pid(4300);
    recording.meta.processes.insert(ProcessId(1), process);
    recording.total.allocators.insert((ProcessId(1), 0), stats);
    let refusal = export(&recording, Format::TorchSnapshot, Choice::default()).unwrap_err().to_string();
    assert!(refusal.contains("4242, 4300") && refusal.contains("--pid"), "{refusal}");
}
