//! Tests of all formats, on tensors and on recordings that no run would give. `tests/pytorch/exports.rs` has PyTorch's
//! own tool read a snapshot.

use serde_json::Value;

use super::*;
use crate::{
    probes::api::Space,
    report::{self, Measure, Report, Series, Subject, fixture::*},
    target::{Pid, ProcessId},
    text,
};

/// Returns the exported file and its notices.
pub fn export(recording: &Recording, format: Format, choice: Choice) -> Result<(Vec<u8>, String), Error> {
    let mut output = Vec::new();
    let notices = write_with_notices(recording, format, &Options { choice, ..Options::default() }, &mut output)?;
    Ok((output, notices.join("\n")))
}

pub fn as_text(recording: &Recording, format: Format, function: Option<&str>) -> Result<String, Error> {
    let choice = Choice { function: function.map(String::from), ..Choice::default() };
    Ok(String::from_utf8(export(recording, format, choice)?.0).unwrap())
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

#[test]
fn no_format_fails_or_lets_a_name_act_on_a_corrupt_or_an_empty_capture() {
    for recording in [corrupt(), corrupt_pytorch(), waiting(), Recording::default()] {
        let mut page = Vec::new();
        report::write(&Report::new(&recording), report::Format::Html, &mut page).unwrap();
        let mut texts = vec![page];
        // The reader bounds the counts in histograms, which this fixture does not. Those formats have their own tests.
        for format in Format::value_variants().iter().filter(|format| !matches!(format, Format::Hdr | Format::Hgrm)) {
            let measures = Measure::value_variants().iter().filter(|_| format.row().flags.contains(&Flag::Measure));
            let has_tensors = !recording.total.allocators.is_empty();
            let tensors = (has_tensors && format.takes_space()).then_some((None, Some(Space::Tensor)));
            for (measure, space) in measures.map(|it| (Some(*it), None)).chain([(None, None)]).chain(tensors) {
                let (choice, mut output) = (Choice { measure, space, ..Choice::default() }, Vec::new());
                let written = write(&recording, *format, &Options { choice, ..Options::default() }, &mut output);
                assert_eq!(written.is_ok(), !output.is_empty(), "{format:?}: {written:?}");
                if *format == Format::TorchSnapshot && !has_tensors {
                    assert!(matches!(written, Err(Error::NoTensors)), "{written:?}");
                    continue;
                }
                let is_sampled = matches!(measure, Some(Measure::Cpu | Measure::OffCpu | Measure::Gaps));
                if is_sampled && recording.total.profile.totals.is_empty() {
                    assert!(matches!(written, Err(Error::NoProfile | Error::NoGaps)), "{written:?}");
                    continue;
                }
                assert!(written.is_ok() || recording.total.calls.is_empty(), "{format:?}: {written:?}");
                texts.extend((!format.is_binary()).then_some(output));
            }
        }
        for written in texts.into_iter().map(|bytes| String::from_utf8(bytes).unwrap()) {
            assert!(!written.chars().any(|character| character != '\n' && text::is_active(character)), "{written}");
        }
    }
}
