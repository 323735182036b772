//! Tensors in the reports and exports, each read by the tool that it is for.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use gputrace::text::bytes;
use gputrace_testkit::{Program, consumers, tool, torch};
use serde_json::{Value, json};

use crate::harness::{self, Trace, gputrace, number, rows, text};

/// Clears the screen, breaks the line, and ends a script.
const LABEL: &str = "travels\x1b[2J\n</script>";
/// The opcodes that the browser viewer's own unpickler knows, among those that a pickle of plain data can have.
const VIEWER_OPCODES: &str = "APPEND APPENDS BININT BININT1 BININT2 BINUNICODE EMPTY_DICT EMPTY_LIST LONG1:8 MARK \
                              NEWFALSE NEWTRUE NONE PROTO SETITEM SETITEMS STOP";

/// `words` is the command, the format and any options. Returns the file, and what was said on standard error.
fn save(trace: &Trace, words: &str) -> Result<(PathBuf, String)> {
    let extension = words.split(' ').nth(1).context("no format")?;
    let path = trace.dir.path().join(words.replace(' ', "_")).with_extension(extension);
    let (mut command, mut words) = (gputrace(), words.split(' '));
    command.args(words.next()).arg(&trace.capture).arg("--format").args(words).arg("-o").arg(&path);
    Ok((path, harness::output(&mut command)?.success()?.stderr))
}

fn consume(python: Program, script: &str, file: &Path, arguments: &[&str]) -> Result<Value> {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("consumers").join(script);
    let printed = harness::output(&mut python.args([&script, file]).args(arguments).command())?.success()?;
    Ok(serde_json::from_str(&printed.stdout)?)
}

/// What PyTorch's own tool makes of the snapshot.
fn snapshot(trace: &Trace) -> Result<Value> {
    let (path, said) = save(trace, "export torch-snapshot")?;
    let read = consume(torch::Release::current()?.python()?, "read_torch_snapshot.py", &path, &[])?;
    assert!(said.contains("are reconstructed") && read["caveats"].to_string().contains("are reconstructed"), "{said}");
    for opcode in rows(&read["opcodes"]) {
        assert!(VIEWER_OPCODES.split(' ').any(|known| known == opcode), "the browser viewer cannot read {opcode}");
    }
    Ok(read)
}

/// The sum of the folded stacks that hold `words`.
fn folded_bytes(folded: &str, words: &str) -> u64 {
    let stacks = folded.lines().filter(|line| !line.starts_with('#') && line.contains(words));
    stacks.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum()
}

/// GPT-2 that keeps its logits, with what it says of itself.
struct Leaking {
    trace: Trace,
    /// The line that allocates the logits, such as `torch_gpt2.py:41`.
    line: String,
    kept: u64,
    allocated: u64,
    reserved: u64,
}

#[test]
fn every_format_has_the_kept_logits_and_adds_them_to_nothing() -> Result<()> {
    let trace = harness::attach(&torch::gpt2()?.args(["6", "--leak"]), &["--label", LABEL])?;
    let [allocated, before, reserved, leaked] =
        ["allocated_after", "allocated_before", "reserved_after", "leaked_bytes"].map(|it| number(&trace.totals[it]));
    // Nothing else outlives a step, and a block can be larger than its tensor.
    let kept = allocated - before;
    assert!((leaked..leaked * 11 / 10).contains(&kept), "{}", trace.totals);
    let job = Leaking { line: format!("torch_gpt2.py:{}", trace.totals["line"]), trace, kept, allocated, reserved };
    [in_the_snapshot, in_profiles, in_perfetto, in_the_csv, in_the_browser].iter().try_for_each(|check| check(&job))
}

fn in_the_snapshot(Leaking { trace, line, kept, allocated, reserved }: &Leaking) -> Result<()> {
    let read = snapshot(trace)?;
    assert_eq!(read["devices"], json!([{"device": 0, "reserved": reserved, "allocated": allocated, "traced": kept}]));
    for view in ["memory", "segments"] {
        let parts =
            [&format!("{line}:"), "before the attach", "inactive;"].map(|it| folded_bytes(text(&read[view]), it));
        assert_eq!(parts, [*kept, allocated - kept, reserved - allocated], "{}", read[view]);
    }
    assert!(text(&read["stats"]).contains(&format!("total_reserved: {}", bytes(*reserved).replace(' ', ""))));
    assert_eq!(text(&read["trace"]).matches(" = seg_0[").count() as u64, number(&trace.totals["steps"]));
    assert!(rows(&read["plots"]).iter().all(|page| text(page).contains("snapshot.pickle")));
    assert!(rows(&read["caveats"]).contains(&json!(r"Label: travels\u{1b}[2J\n</script>")), "{}", read["caveats"]);

    let mut to_full_disk = gputrace();
    to_full_disk.arg("export").arg(&trace.capture).args(["--format", "torch-snapshot", "-o", "/dev/full"]);
    assert!(harness::output(&mut to_full_disk)?.stderr.contains("No space left"));
    Ok(())
}

fn in_profiles(Leaking { trace, line, kept, reserved, .. }: &Leaking) -> Result<()> {
    let (tensors, said) = save(trace, "export folded --space tensor")?;
    assert_eq!((folded_bytes(&fs::read_to_string(tensors)?, line), said.as_str()), (*kept, ""));
    let (device, said) = save(trace, "export folded")?;
    assert_eq!(folded_bytes(&fs::read_to_string(device)?, ""), reserved - number(&trace.totals["reserved_before"]));
    assert!(said.contains("--space tensor"), "{said}");

    let (profile, _) = save(trace, "export pprof --space tensor")?;
    for (index, total) in [("inuse_space", *kept), ("alloc_space", number(&trace.totals["bytes_allocated"]))] {
        let flags = ["tool", "pprof", "-top", "-unit=B", "-sample_index", index];
        let listing = tool::run(Command::new("go").args(flags).arg(&profile))?;
        assert!(listing.contains(&format!("of {total}B total")), "{listing}");
    }
    Ok(())
}

fn in_perfetto(Leaking { trace, allocated, reserved, .. }: &Leaking) -> Result<()> {
    let last = "select value, max(ts) from counter join counter_track on track_id = counter_track.id
                where name in ('PyTorch allocated', 'PyTorch reserved') group by name order by name";
    let read = consume(consumers()?, "read_perfetto.py", &save(trace, "export perfetto")?.0, &[last])?;
    let values: Vec<_> = rows(&read["results"][0]).iter().filter_map(|row| row["value"].as_f64()).collect();
    assert_eq!(values, [*allocated as f64, *reserved as f64]);
    Ok(())
}

fn in_the_csv(Leaking { trace, kept, allocated, reserved, .. }: &Leaking) -> Result<()> {
    let sheet = consume(consumers()?, "read_csv.py", &save(trace, "report csv")?.0, &[])?;
    let grown = reserved - number(&trace.totals["reserved_before"]);
    for (table, column, expected) in [
        ("tensor_sites", "bytes", *kept),
        ("tensor_stacks", "bytes", *kept),
        ("tensor_totals", "live_bytes", *kept),
        ("tensor_churn", "allocs", number(&trace.totals["allocations"])),
        ("tensor_allocators", "allocated_bytes", *allocated),
        ("gpu_memory", "cache_free_bytes", reserved - allocated),
        ("leaks", "bytes", grown),
        ("memory", "live_bytes", grown),
    ] {
        let own = rows(&sheet["rows"]).iter().filter(|row| row["table"] == table);
        assert_eq!(own.filter_map(|row| row[column].as_f64()).sum::<f64>(), expected as f64, "{table}");
    }
    Ok(())
}

fn in_the_browser(Leaking { trace, line, kept, allocated, reserved }: &Leaking) -> Result<()> {
    let page = consume(consumers()?, "read_html.py", &save(trace, "report html")?.0, &[])?;
    assert_eq!([&page["errors"], &page["requests"]], [&json!([]); 2]);
    let first = &page["tabs"]["overview"];
    let row = &first["tables"]["Tensors"][0];
    assert!(text(&row["allocated at"]).contains(line) && row["bytes"] == bytes(*kept), "{row}");
    for (name, part) in [("earlier tensors", allocated - kept), ("free in cache", reserved - allocated)] {
        assert!(text(&first["text"]).contains(&format!("{name} {}", bytes(part))), "{}", first["text"]);
    }
    assert!(text(&first["text"]).contains("None outside PyTorch's allocator"), "the cache's segments stand back");
    Ok(())
}

#[test]
fn a_snapshot_has_each_device_under_its_ordinal() -> Result<()> {
    let trace = harness::attach(&torch::allocators()?.env("STANDIN_DEVICES", "2"), &[])?;
    let expected = rows(&trace.totals["devices"]).iter().map(|it| {
        let (reserved, allocated) = (&it["reserved_after"], &it["allocated_after"]);
        json!({"device": it["device"], "reserved": reserved, "allocated": allocated, "traced": it["kept_bytes"]})
    });
    let expected: Vec<_> = expected.collect();
    assert_eq!((expected.len(), rows(&snapshot(&trace)?["devices"])), (2, &expected[..]));
    Ok(())
}
