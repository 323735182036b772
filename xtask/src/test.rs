//! `test` and `pytorch-test`: build as the user, and run the end-to-end tests as root.

use std::path::{Path, PathBuf};
use std::{env, iter, thread};

use anyhow::{Context, Result, ensure};
use gputrace_testkit::{Program, build_dir, cache_dir, python, tool, torch::Release};

use crate::cargo::{self, Artifact};
use crate::{privilege, system};

/// It tells the tests which PyTorch to run on.
const RELEASE_VARIABLE: &str = "GPUTRACE_TORCH";

#[derive(clap::Args)]
pub struct Options {
    /// Run only tests whose names contain one of these. Options of the test harness may follow
    #[arg(value_name = "FILTER", trailing_var_arg = true, allow_hyphen_values = true)]
    filters: Vec<String>,
}

/// Installs, builds and fetches all that the tests need.
pub fn build_and_prepare() -> Result<Vec<Artifact>> {
    system::require(&[
        system::DOWNLOADS,
        system::COMPILERS,
        system::DEBIAN_ARCHIVE,
        system::ALLOCATORS,
        system::GO,
        system::TEST_TOOLS,
        system::DEBUG_DATA,
        system::OPENCL,
        system::CONSUMERS,
    ])?;
    // One is mostly downloads, and the other has stretches on one core.
    thread::scope(|scope| {
        let preparing = scope.spawn(gputrace_testkit::prepare);
        let artifacts = cargo::build(&["--workspace", "--bins", "--tests"]);
        preparing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(artifacts)
    })
}

pub fn workspace(options: &Options) -> Result<()> {
    let artifacts = build_and_prepare()?;
    let mut failed = run_all(&artifacts, &cargo::gputrace_in(&artifacts)?, options, &[])?;
    if options.filters.is_empty() && !cargo::command("test").args(["--workspace", "--doc"]).status()?.success() {
        failed.push("the examples in the documentation".into());
    }
    conclude(&failed)
}

#[derive(clap::Args)]
pub struct PyTorchOptions {
    /// Only on the newest release, as CI does
    #[arg(long)]
    newest: bool,
    #[command(flatten)]
    tests: Options,
}

/// On every release, or on the one that `GPUTRACE_TORCH` names.
pub fn pytorch(options: &PyTorchOptions) -> Result<()> {
    system::require(&[system::DOWNLOADS, system::COMPILERS, system::PYTHON_HEADERS])?;
    let artifacts = cargo::build(&["--workspace", "--bins", "--test", "pytorch"])?;
    let releases = match env::var_os(RELEASE_VARIABLE) {
        _ if options.newest => vec![Release::NEWEST],
        Some(_) => vec![Release::current()?],
        None => Release::ALL.into(),
    };
    let mut failed = Vec::new();
    for release in releases {
        eprintln!("on PyTorch {release}");
        release.stripped(release.gpt2()?)?;
        let variables = [(RELEASE_VARIABLE, release.version())];
        let suites = run_all(&artifacts, &cargo::gputrace_in(&artifacts)?, &options.tests, &variables)?;
        failed.extend(suites.into_iter().map(|suite| format!("{suite} on PyTorch {release}")));
    }
    conclude(&failed)
}

/// Runs every test executable that has a test to run, and names those that failed.
fn run_all(
    artifacts: &[Artifact],
    gputrace: &Path,
    options: &Options,
    variables: &[(&str, &str)],
) -> Result<Vec<String>> {
    let mut suites: Vec<_> = artifacts.iter().filter(|artifact| artifact.profile.test).collect();
    suites.sort_by_key(|suite| (needs_root(suite), &suite.executable));
    let (mut failed, mut ran) = (Vec::new(), false);
    for suite in suites {
        let program = Program::new(&suite.executable).args(&options.filters);
        if !tool::run(program.command().arg("--list"))?.lines().any(|line| line.ends_with(": test")) {
            continue;
        }
        ran = true;
        let name = suite.executable.file_name().unwrap_or_default().display().to_string();
        eprintln!("running {name}");
        let mut command = if needs_root(suite) {
            privilege::obtain("run tests that load BPF programs")?;
            let as_root = variables.iter().fold(for_root(&program, gputrace)?, |it, (name, value)| it.env(name, value));
            privilege::as_root(&as_root)
        } else {
            program.command()
        };
        let package = suite.manifest_path.parent().context("a manifest has no folder")?;
        if !command.current_dir(package).env("CARGO_MANIFEST_DIR", package).status()?.success() {
            failed.push(name);
        }
    }
    ensure!(ran, "no test matches {}", options.filters.join(" or "));
    Ok(failed)
}

fn needs_root(suite: &Artifact) -> bool {
    suite.manifest_path == cargo::root().join("tests/Cargo.toml")
}

/// Gives a suite the user's tools and folders, and the same view under sudo as in a root shell.
pub fn for_root(suite: &Program, gputrace: &Path) -> Result<Program> {
    let python_dir: PathBuf = python()?.path.parent().context("python3 has no folder")?.into();
    let path = env::var_os("PATH").unwrap_or_default();
    let mut program = Program::new("env")
        .args(["-u", "SUDO_UID", "-u", "SUDO_GID", "-u", "SUDO_USER"])
        .arg(&suite.path)
        .args(&suite.args);
    for (name, value) in env::vars_os() {
        if let Some(name) = name.to_str().filter(|name| name.starts_with("GPUTRACE_") || name.starts_with("RUST_")) {
            program = program.env(name, value);
        }
    }
    Ok(program
        .env("GPUTRACE", gputrace)
        .env("GPUTRACE_CACHE", cache_dir()?)
        .env("GPUTRACE_TESTKIT_DIR", build_dir()?)
        .env("PATH", env::join_paths(iter::once(python_dir).chain(env::split_paths(&path)))?)
        .env("PYTHONDONTWRITEBYTECODE", "1"))
}

fn conclude(failed: &[String]) -> Result<()> {
    ensure!(failed.is_empty(), "tests failed in {}", failed.join(", "));
    Ok(())
}
