//! Every format on recordings that no run would give.

use clap::ValueEnum;

use super::*;
use crate::{
    probes::api::Space,
    report::{self, Measure, Report, fixture::*},
    text,
};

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
                assert!(written.is_ok() || recording.total.calls.is_empty(), "{format:?}: {written:?}");
                texts.extend((!format.is_binary()).then_some(output));
            }
        }
        for written in texts.into_iter().map(|bytes| String::from_utf8(bytes).unwrap()) {
            assert!(!written.chars().any(|character| character != '\n' && text::is_active(character)), "{written}");
        }
    }
}
