//! Standard output, pipes, full disks and terminals.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use gputrace_testkit::workloads;
use serde_json::Value;

use super::{command, every_format, save};
use crate::harness::{self, number, text};

#[test]
fn every_format_goes_to_standard_output_and_minds_a_full_disk_but_not_a_closed_pipe() -> Result<()> {
    let trace = harness::attach(&workloads::burst()?.args(["--pairs", "100"]), &["--label", "travels"])?;
    for words in every_format()? {
        let to_stdout = || {
            let mut command = command(&trace.capture, &words);
            command.args(["-o", "-"]);
            command
        };
        let piped = to_stdout().output()?;
        assert!(piped.status.success() && piped.stderr.is_empty(), "{words}");
        assert!(piped.stdout == fs::read(save(&trace, &words)?)?, "{words} differs on standard output");
        assert!(words == "export pprof" || String::from_utf8_lossy(&piped.stdout).contains("travels"), "{words}");

        let (reader, writer) = io::pipe()?;
        drop(reader);
        let closed = to_stdout().stdout(writer).output()?;
        assert!(closed.status.success() && closed.stderr.is_empty(), "{words}: {closed:?}");
        let full = to_stdout().stdout(File::options().write(true).open("/dev/full")?).output()?;
        let said = String::from_utf8_lossy(&full.stderr);
        assert!(full.status.code() == Some(1) && said.contains("No space left"), "{words}: {said}");
    }
    Ok(())
}

#[test]
fn a_terminal_shows_the_progress_of_a_long_export_and_is_sent_no_binary() -> Result<()> {
    let trace = harness::attach(&workloads::burst()?.args(["--pairs", "4000"]), &[])?;
    let on_terminal = |fifo: &str, words: &str, output: Option<&str>| {
        let (fifo, mut export) = (trace.dir.path().join(fifo), command(&trace.capture, "export perfetto -o"));
        export.arg(output.map_or(fifo.as_os_str(), AsRef::as_ref));
        let arguments = [words.as_ref(), export.get_program()].into_iter().chain(export.get_args());
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("consumers/on_terminal.py");
        let printed = harness::output(Command::new("python3").args([&script, &fifo]).args(arguments))?.success()?;
        anyhow::Ok(serde_json::from_str::<Value>(&printed.stdout)?)
    };
    let slow = on_terminal("slow", "gputrace: exporting [", None)?;
    assert_eq!(
        [&slow["status"], &slow["bytes"]].map(number),
        [0, fs::metadata(save(&trace, "export perfetto")?)?.len()]
    );
    assert!(text(&slow["shown"]).ends_with("\x1b[2K"), "the line is erased: {slow}");

    let refused = on_terminal("unused", "never shown", Some("-"))?;
    assert!(refused["status"] == 1 && text(&refused["shown"]).contains("Give -o a file"), "{refused}");
    Ok(())
}
