//! Names that hold escape sequences, markup, quotes, newlines, a formula and invalid UTF-8 stay text everywhere.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use anyhow::Result;
use gputrace_testkit::{Program, tool, workloads};
use serde_json::json;

use super::{every_format, html, perfetto, read, save, stacks, trace_with};
use crate::harness::{self, entries, rows, text};

const NAME: &[u8] = b"=1+1\x1b[2J\n\r</script><img src=x>]]>&amp;\"';,\\\xe2\x80\xae\xef\xbf\xbf\xff 7";
/// As far as no format has to spell it differently.
const SHOWN: &str = r"=1+1\u{1b}[2J\n\r</script><img src=x>]]>&amp";

#[test]
fn a_hostile_function_command_and_label_stay_text_in_every_format() -> Result<()> {
    let (leaks, dir, name) = (workloads::leaks()?, harness::scratch()?, OsStr::from_bytes(NAME));
    let (path, renaming) = (dir.path().join("renamed"), OsString::from_iter([OsStr::new("growing_leak="), name]));
    tool::run(
        Command::new("objcopy").args(["--strip-debug", "--redefine-sym"]).arg(renaming).args([&leaks.path, &path]),
    )?;
    let trace = trace_with(&Program { path, ..leaks }.arg(name), &String::from_utf8_lossy(NAME))?;
    let is_active = |character: char| (character.is_control() && character != '\n') || character == '\u{202e}';
    assert!(trace.output.stdout.contains(SHOWN) && !trace.output.stdout.contains(is_active));

    let mut unread = every_format()?;
    let mut take = |words: &str| {
        unread.retain(|format| format != words);
        save(&trace, words)
    };
    let profile = take("export pprof")?;
    let listing = stacks::pprof(&profile, &["-top"])? + &stacks::pprof(&profile, &["-comments"])?;
    assert!(listing.contains(&format!("%  {SHOWN}")) && !listing.contains(is_active), "{listing}");
    take("export perfetto")?;
    let [strings] = perfetto::query(
        &trace,
        ["select name from slice union select name from process union select string_value from args"],
    )?;
    let strings: Vec<_> = rows(&strings).iter().filter_map(|row| row["name"].as_str()).collect();
    assert!(strings.iter().any(|it| it.starts_with(SHOWN)) && !strings.concat().contains(is_active), "{strings:?}");

    // All the others are text.
    for words in unread {
        let written = String::from_utf8(fs::read(save(&trace, &words)?)?)?;
        assert!(written.contains("=1+1") && !written.contains(is_active), "{words}");
        assert!(!written.lines().any(|line| line.trim_start_matches(r"\r").starts_with("</script><img")), "{words}");
    }
    assert_eq!(trace.report.leaks()[0]["stack"][0]["function"], json!(String::from_utf8_lossy(NAME)));
    for words in ["report csv", "export calls"] {
        let sheet = read("read_csv.py", &save(&trace, words)?)?;
        let cells: Vec<_> =
            rows(&sheet["rows"]).iter().flat_map(entries).filter_map(|(_, cell)| cell.as_str()).collect();
        assert!(cells.iter().any(|cell| cell.starts_with(&format!("'{SHOWN}"))), "{words}");
        assert!(!cells.iter().any(|cell| cell.starts_with(['=', '+', '-', '@'])), "{words}");
    }
    let leaked = &trace.totals["sites"]["growing_leak"]["bytes"];
    let frames = stacks::inferno(&save(&trace, "export folded")?)?;
    assert!(
        frames.iter().any(|(name, bytes)| name.starts_with("=1+1") && name.contains(" 7") && leaked == bytes),
        "{frames:?}"
    );
    let graph = read("read_svg.py", &save(&trace, "export flamegraph")?)?;
    assert!(rows(&graph["frames"]).iter().any(|frame| text(&frame["title"]).starts_with(SHOWN)));
    assert_eq!(graph["tags"], json!(["g", "rect", "script", "style", "svg", "text", "title"]));
    let page = html::browse(&trace)?;
    assert!(text(&page["tabs"]["memory"]["tables"]["Leaks"][0]["allocated at"]).starts_with(SHOWN));
    assert!(!rows(&page["tags"]).contains(&json!("img")));
    Ok(())
}
