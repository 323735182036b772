//! `test` and `pytorch-test`: build as the user, and run the end-to-end tests as root.

use std::path::{Path, PathBuf};
use std::{env, iter, thread};

use anyhow::{Context, Result, ensure};
use gputrace_testkit::{Program, build_dir, cache_dir, python, tool, torch::Release};

use crate::cargo::{self, Artifact};
use crate::privilege;
use crate::system::{self, Package};

/// It tells the tests which PyTorch to run on.
const RELEASE_VARIABLE: &str = "GPUTRACE_TORCH";

/// What any end-to-end test may need, to fetch and build its workload.
const BASICS: [&[Package]; 3] = [system::DOWNLOADS, system::COMPILERS, system::DEBIAN_ARCHIVE];
/// Further packages, each with the modules of `tests/e2e` that use them.
const TOOLS: [(&[Package], &[&str]); 6] = [
    (system::ALLOCATORS, &["bystanders", "host", "hot_paths"]),
    (system::GO, &["hazards"]),
    (system::TEST_TOOLS, &["children", "debug_data", "debuggers", "manual", "regions", "scan", "suppressions", "tui"]),
    (system::DEBUG_DATA, &["debug_data"]),
    (system::OPENCL, &["opencl"]),
    (system::CONSUMERS, &["formats"]),
];

#[derive(clap::Args)]
pub struct Options {
    /// Run only tests whose names contain one of these. Options of the test harness may follow
    #[arg(value_name = "FILTER", trailing_var_arg = true, allow_hyphen_values = true)]
    filters: Vec<String>,
}

#[derive(clap::Args)]
pub struct WorkspaceOptions {
    /// Build and run only this suite, which saves compiling the other
    #[arg(long, value_enum)]
    suite: Option<Suite>,
    #[command(flatten)]
    tests: Options,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Suite {
    /// The tests inside the libraries, which need no root
    Unit,
    /// The end-to-end tests
    E2e,
}

fn require_every_tool() -> Result<()> {
    system::require(&[&BASICS[..], &TOOLS.map(|(packages, _)| packages)].concat())
}

/// Installs, builds and fetches all that the tests need.
fn build_and_prepare() -> Result<Vec<Artifact>> {
    require_every_tool()?;
    // One is mostly downloads, and the other has stretches on one core.
    thread::scope(|scope| {
        let preparing = scope.spawn(gputrace_testkit::prepare);
        let artifacts = build(None);
        preparing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(artifacts)
    })
}

fn build(suite: Option<Suite>) -> Result<Vec<Artifact>> {
    match suite {
        None => cargo::build(&["--workspace", "--bins", "--tests"]),
        Some(Suite::Unit) => cargo::compile("test", &["--no-run", "--workspace", "--lib"]),
        Some(Suite::E2e) => cargo::build(&["--workspace", "--bins", "--test", "e2e"]),
    }
}

/// Installs the packages of the chosen end-to-end tests alone. Each test fetches and builds its workload at first use.
fn build_for_some(options: &WorkspaceOptions) -> Result<Vec<Artifact>> {
    let artifacts = build(options.suite)?;
    let mut names = Vec::new();
    for suite in artifacts.iter().filter(|artifact| artifact.profile.test && needs_root(artifact)) {
        names.extend(chosen_tests(suite, &options.tests)?);
    }
    system::require(&packages_for(&names))?;
    Ok(artifacts)
}

/// The system packages that these end-to-end tests need.
pub fn packages_for(tests: &[String]) -> Vec<&'static [Package]> {
    let modules: Vec<_> = tests.iter().filter_map(|name| name.split("::").next()).collect();
    let tools = TOOLS.iter().filter(|(_, users)| users.iter().any(|user| modules.contains(user)));
    BASICS.into_iter().filter(|_| !tests.is_empty()).chain(tools.map(|(packages, _)| *packages)).collect()
}

fn chosen_tests(suite: &Artifact, options: &Options) -> Result<Vec<String>> {
    list(&Program::new(&suite.executable).args(&options.filters))
}

/// The names of the tests that a suite would run with its arguments.
pub fn list(suite: &Program) -> Result<Vec<String>> {
    let listing = tool::run(suite.command().arg("--list"))?;
    Ok(listing.lines().filter_map(|line| Some(line.strip_suffix(": test")?.to_owned())).collect())
}

pub fn workspace(options: &WorkspaceOptions) -> Result<()> {
    let is_whole = options.suite.is_none() && options.tests.filters.is_empty();
    let artifacts = if is_whole { build_and_prepare()? } else { build_for_some(options)? };
    let mut failed = run_all(&artifacts, &options.tests, &[])?;
    if is_whole && !cargo::command("test").args(["--workspace", "--doc"]).status()?.success() {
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
        let suites = run_all(&artifacts, &options.tests, &variables)?;
        failed.extend(suites.into_iter().map(|suite| format!("{suite} on PyTorch {release}")));
    }
    conclude(&failed)
}

/// Runs every test executable that has a test to run, and names those that failed.
fn run_all(artifacts: &[Artifact], options: &Options, variables: &[(&str, &str)]) -> Result<Vec<String>> {
    let mut suites: Vec<_> = artifacts.iter().filter(|artifact| artifact.profile.test).collect();
    suites.sort_by_key(|suite| (needs_root(suite), &suite.executable));
    let (mut failed, mut ran) = (Vec::new(), false);
    for suite in suites {
        if chosen_tests(suite, options)?.is_empty() {
            continue;
        }
        let program = Program::new(&suite.executable).args(&options.filters);
        ran = true;
        let name = suite.executable.file_name().unwrap_or_default().display().to_string();
        eprintln!("running {name}");
        let mut command = if needs_root(suite) {
            privilege::obtain("run tests that load BPF programs")?;
            let as_root = for_root(&program, &cargo::gputrace_in(artifacts)?)?;
            let as_root = variables.iter().fold(as_root, |it, (name, value)| it.env(name, value));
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
    suite.manifest_path == cargo::root().join("tests/Cargo.toml") && suite.target.kind != ["lib"]
}

/// Gives a suite the user's tools and folders, and the same view under sudo as in a root shell.
pub fn for_root(suite: &Program, gputrace: &Path) -> Result<Program> {
    let python_dir: PathBuf = python()?.path.parent().context("python3 has no folder")?.into();
    let path = env::var_os("PATH").unwrap_or_default();
    let program = Program::new("env").args(["-u", "SUDO_UID", "-u", "SUDO_GID", "-u", "SUDO_USER"]);
    let path = env::join_paths(iter::once(python_dir).chain(env::split_paths(&path)))?;
    with_settings(program.arg(&suite.path).args(&suite.args).env("PATH", path), gputrace)
}

/// Gives a suite the user's settings and folders, and the binary to test.
pub fn with_settings(mut program: Program, gputrace: &Path) -> Result<Program> {
    for (name, value) in env::vars_os() {
        if let Some(name) = name.to_str().filter(|name| name.starts_with("GPUTRACE_") || name.starts_with("RUST_")) {
            program = program.env(name, value);
        }
    }
    Ok(program
        .env("GPUTRACE", gputrace)
        .env("GPUTRACE_CACHE", cache_dir()?)
        .env("GPUTRACE_TESTKIT_DIR", build_dir()?)
        .env("PYTHONDONTWRITEBYTECODE", "1"))
}

fn conclude(failed: &[String]) -> Result<()> {
    ensure!(failed.is_empty(), "tests failed in {}", failed.join(", "));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_needs_the_tools_of_its_own_module_alone() {
        let groups =
            |tests: &[&str]| packages_for(&tests.iter().map(|name| name.to_string()).collect::<Vec<_>>()).len();
        assert_eq!([groups(&[]), groups(&["leaks::opencl"]), groups(&["opencl::leaks"])], [0, 3, 4]);
        let declared = std::fs::read_to_string(cargo::root().join("tests/e2e/main.rs")).unwrap();
        for module in TOOLS.iter().flat_map(|(_, modules)| *modules) {
            assert!(declared.contains(&format!("mod {module};")), "there is no module {module}");
        }
    }
}
