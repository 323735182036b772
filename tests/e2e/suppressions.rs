//! Suppression files, as valgrind itself writes and ships them.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use gputrace_testkit::{Program, tool, workloads};

use crate::harness::{self, Report, gputrace, number, output, rows, scratch};

const DEFAULT_SUPP: &str = "/usr/libexec/valgrind/default.supp";
/// What `suppressible.cc` loses.
const SIZES: [u64; 6] = [1004, 1003, 1002, 1001, 8, 5];

fn report_with(capture: &Path, file: &Path) -> Result<Report> {
    let printed = output(gputrace().arg("report").arg(capture).args(["--format=json", "--suppressions"]).arg(file))?;
    Ok(Report(serde_json::from_str(&printed.success()?.stdout)?))
}

fn lost(report: &Report) -> Vec<u64> {
    report.leaks_through("main").iter().map(|leak| number(&leak["bytes"])).collect()
}

#[test]
fn what_valgrind_generates_hides_the_same_blocks() -> Result<()> {
    let dir = scratch()?;
    let [program, log, file] = ["suppressible", "valgrind.log", "made.supp"].map(|name| dir.path().join(name));
    tool::run(Command::new("g++").args(["-g", "-o"]).arg(&program).arg(workloads::source("suppressible.cc")))?;
    let flags = ["--leak-check=full", "--gen-suppressions=all", &format!("--log-file={}", log.display())];
    tool::run(Command::new("valgrind").args(flags).arg(&program))?;
    let log = fs::read_to_string(log)?;
    fs::write(&file, log.lines().filter(|line| !line.starts_with("==")).collect::<Vec<_>>().join("\n"))?;

    let trace = harness::run(&Program::new(program), &["--host", &format!("--suppressions={}", file.display())])?;
    assert!(trace.output.stderr.contains("made.supp:"), "{}", trace.output.stderr);
    assert_eq!(lost(&trace.report), SIZES, "the capture keeps them");
    assert_eq!(lost(&report_with(&trace.capture, Path::new(DEFAULT_SUPP))?), SIZES);

    let report = report_with(&trace.capture, &file)?;
    assert_eq!(lost(&report), [0; 0]);
    assert_eq!(rows(&report["suppressed"]).iter().map(|row| number(&row["bytes"])).collect::<Vec<_>>(), SIZES);
    Ok(())
}

#[test]
fn a_faulty_file_stops_a_run_before_its_command_starts() -> Result<()> {
    let dir = scratch()?;
    fs::write(dir.path().join("my.supp"), "{\nname\nMemcheck:Leak\nfn:malloc\n}\n")?;
    let arguments = ["run", "--suppressions", "my.supp", "--", "touch", "started"];
    let printed = output(gputrace().current_dir(dir.path()).args(arguments))?;
    assert!(printed.status.code() == Some(125) && printed.stderr.contains("my.supp:4: "), "{printed:#?}");
    assert_eq!(fs::read_dir(dir.path())?.count(), 1);
    Ok(())
}

#[test]
fn a_versioned_symbol_matches_and_a_rule_that_matches_nothing_is_named() -> Result<()> {
    let trace = harness::attach(&workloads::late_load()?.args(["libcuda.so.1", "--delay-ms", "300"]), &[])?;
    let [file, empty] = ["my.supp", "empty.supp"].map(|name| trace.dir.path().join(name));
    let rule = |name, function| format!("{{\n{name}\nMemcheck:Leak\nfun:{function}\nfun:allocate_late\n}}\n");
    fs::write(&file, rule("versioned", "cuMemAlloc_v2") + &rule("misspelt", "cuMemAloc"))?;
    fs::write(&empty, "# nothing yet\n")?;
    let report = report_with(&trace.capture, &file)?;
    assert!(report.leaks().is_empty() && report["suppressed"][0]["bytes"] == trace.totals["bytes"]);

    let (notice, capture) =
        (format!("1 suppression matched nothing: misspelt ({}:7).", file.display()), &trace.capture);
    assert!(report.notes(&notice), "{}", report["quality"]);
    for words in [&["report"][..], &["export", "--format=folded", "-o-"], &["diff", &capture.display().to_string()]] {
        let mut command = gputrace();
        command.args(words).arg(capture).arg("--suppressions").arg(&file).arg("--suppressions").arg(&empty);
        let said = output(&mut command)?.success()?.stderr;
        assert!(said.contains(&notice) && said.contains("empty.supp has no Memcheck:Leak"), "{words:?}: {said}");
    }
    Ok(())
}
