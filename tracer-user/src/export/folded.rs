//! Exports folded stacks: a line for each, outermost frame first, with its bytes or nanoseconds.

use std::io::Write;

use super::{Error, Input};
use crate::report::Flame;

pub(super) fn write(input: &Input<'_>, output: &mut dyn Write) -> Result<(), Error> {
    let (measure, samples, caveats) = input.measured()?;
    let unit = if measure.is_time() { "nanoseconds" } else { "bytes" };
    writeln!(output, "# gputrace: {}, in {unit}, of {}.", measure.title(), input.report().subject_text())?;
    for caveat in caveats {
        // flamegraph.pl and speedscope know no comments, and skip a line unless it ends in a number.
        writeln!(output, "# {caveat}{}", if ends_in_number(&caveat) { " #" } else { "" })?;
    }
    let mut path = Vec::new();
    for node in Flame::new(&samples).nodes(0).skip(1) {
        path.truncate(node.depth - 1);
        path.push(node.label.replace(';', ":"));
        if node.own > 0 {
            // A number before the count would be taken for the first count of a differential.
            let guard = if ends_in_number(&node.label) { "()" } else { "" };
            let not_comment = if path[0].trim_start().starts_with('#') { "\\" } else { "" };
            writeln!(output, "{not_comment}{}{guard} {}", path.join(";"), node.own)?;
        }
    }
    Ok(())
}

/// Whether the last word is a number. To flamegraph.pl, `7.` is one too.
fn ends_in_number(text: &str) -> bool {
    text.trim_end().rsplit_once(' ').is_some_and(|(_, word)| word.parse::<f64>().is_ok())
}

#[cfg(test)]
mod tests {
    use crate::{
        export::{Format, tests::as_text},
        report::fixture::*,
    };

    #[test]
    fn no_caveat_is_read_as_a_stack() {
        // What flamegraph.pl takes for a stack and its count.
        let counted = regex_lite::Regex::new(r"\s\d+(\.\d*)?$").unwrap();
        for label in ["step 7000", "step 7000.", "7000", "rate 0.5 "] {
            let mut recording = host();
            add_heap_site(&mut recording, &["app|main|/src/app.c|9"], 3, 100);
            recording.meta.run.label = Some(label.into());
            let written = as_text(&recording, Format::Folded, None).unwrap();
            let stacks: Vec<_> = written.lines().filter(|line| counted.is_match(line.trim_end())).collect();
            assert_eq!(stacks, ["heap memory;main (app.c:9);malloc 300"]);
            assert!(written.contains(label), "{written}");
        }
    }
}
