//! What the target chooses, root reads: files, links and the environment.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use gputrace_testkit::{Program, hazards, tool, workloads};

use crate::harness::{self, Running, Tracer, functions, rows};

/// A stripped copy of a workload in `dir`, with a debug link to `names.debug`. That file is put in `dir/hidden`.
fn with_debug_link(dir: &Path) -> Result<Program> {
    let program = workloads::deep_stack()?;
    let (path, names) = (dir.join("stripped"), dir.join("hidden/names.debug"));
    fs::create_dir(dir.join("hidden"))?;
    tool::run(Command::new("objcopy").arg("--only-keep-debug").args([&program.path, &names]))?;
    tool::run(Command::new("objcopy").args(["--strip-all", "--add-gnu-debuglink"]).args([
        &names,
        &program.path,
        &path,
    ]))?;
    Ok(Program { path, ..program })
}

fn finds_names(program: &Program) -> Result<bool> {
    let report = harness::attach(program, &[])?.report;
    assert!(!report.notes("took too long"), "{}", report["quality"]);
    Ok(functions(&report.leaks()[0]).contains(&"allocate_block"))
}

#[test]
fn a_debug_link_is_followed_within_the_targets_root_only() -> Result<()> {
    let dir = harness::scratch()?;
    let program = with_debug_link(dir.path())?;
    symlink(dir.path().join("hidden/names.debug"), dir.path().join("names.debug"))?;
    assert!(finds_names(&program)?);

    let script = "mount -t tmpfs empty \"$0\" && exec \"$1\"";
    let confined = Program { env: program.env, ..Program::new("unshare") }.args(["--mount", "sh", "-c", script]);
    assert!(!finds_names(&confined.arg(dir.path().join("hidden")).arg(program.path))?);
    Ok(())
}

#[test]
fn a_debug_link_to_a_fifo_holds_nothing_up() -> Result<()> {
    let dir = harness::scratch()?;
    let program = with_debug_link(dir.path())?;
    tool::run(Command::new("mkfifo").arg(dir.path().join("names.debug")))?;
    fs::rename(dir.path().join("hidden"), dir.path().join(".debug"))?;
    assert!(finds_names(&program)?, "the search goes on to the next place");
    Ok(())
}

#[test]
fn a_file_past_a_limit_is_named_and_the_rest_is_traced() -> Result<()> {
    const SECTION_COUNT_AT: usize = 60;
    const SECTIONS: u16 = 5000;
    let (dir, program) = (harness::scratch()?, workloads::deep_stack()?);
    // The table of sections comes last, and the loader does not look at it.
    let mut bytes = fs::read(&program.path)?;
    bytes[SECTION_COUNT_AT..][..2].copy_from_slice(&SECTIONS.to_le_bytes());
    bytes.resize(bytes.len() + 64 * usize::from(SECTIONS), 0);
    fs::write(dir.path().join("padded"), bytes)?;
    fs::create_dir(dir.path().join("bin"))?;
    let path = harness::copy_into(&dir.path().join("padded"), &dir.path().join("bin"))?;

    let report = harness::attach(&Program { path, ..program }, &[])?.report;
    assert!(report.notes("padded, which cannot be read: it has more than 4096 sections"), "{}", report["quality"]);
    assert_eq!(report.call("cudaMalloc")["count"], 1);
    Ok(())
}

#[test]
fn neither_the_targets_nvml_nor_its_environment_is_taken() -> Result<()> {
    // The stand-in NVML is on the workload's search path.
    let program = workloads::deep_stack()?.env("API_TOKEN", "only-the-target-knows");
    let trace = harness::attach(&program, &["--host", "--scan"])?;
    assert!(rows(&trace.report["gpus"]).iter().all(|gpu| gpu["name"] != "Stand-in GPU"));
    let everything = format!("{:?}", gputrace::capture::read(&trace.capture)?);
    assert!(everything.contains("allocate_block") && !everything.contains("only-the-target-knows"));
    Ok(())
}

#[test]
fn a_32_bit_target_is_refused_and_left_running() -> Result<()> {
    const OTHER_KIND: &str =
        if cfg!(target_arch = "aarch64") { "is not an arm64 program" } else { "is not an x86-64 program" };
    let (dir, program) = (harness::scratch()?, hazards::of_32_bits()?);
    let mut target = Running::spawn(&mut program.command())?;
    target.wait_stdout("ready")?;
    let refusal = Tracer::attach(&[target.pid()], &[]).err().map(|error| format!("{error:#}")).unwrap_or_default();
    assert!(refusal.contains(OTHER_KIND), "{refusal}");
    target.wait()?.success()?;

    let output = harness::output(harness::gputrace().current_dir(&dir).arg("run").arg(&program.path))?;
    assert!(output.status.code() == Some(125) && output.stderr.contains(OTHER_KIND), "{output:?}");
    assert_eq!((output.stdout.as_str(), fs::read_dir(&dir)?.count()), ("", 0));
    Ok(())
}
