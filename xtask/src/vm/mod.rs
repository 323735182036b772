//! `vm-test`: the end-to-end tests on other kernels and on arm64, under QEMU. It needs neither KVM nor root.

mod initramfs;
mod kernel;
mod large_pages;
mod machine;
mod needs;
mod results;
mod root;

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use gputrace_testkit::{Arch, Program};
use tempfile::TempDir;

pub use self::kernel::{Kernel, NEWEST};
pub use self::machine::Machine;
use self::machine::scratch;
use self::results::Results;
pub use self::root::Size;
use crate::{cargo, cross, system, test};

/// Between them these load every BPF program, and use each way in which gputrace depends on the kernel.
const CHOSEN: &[&str] = &[
    "kernel_versions::",
    "every_call::counts_bytes_copies_memory_and_kernels_are_exact",
    "scan::heap::a_stripped_library_loses_32_bytes_that_own_8",
    "python_frames::a_stack_that_is_too_deep_says_so",
    "children::forked_workers_have_a_ledger_each_and_an_idle_gap_misses_nothing",
    "processes::a_target_under_a_seccomp_allow_list_survives",
];
/// The modules whose tests run no compiler, debugger or other tool.
const WITHOUT_TOOLS: [&str; 2] = ["kernel_versions::", "captures::"];

#[derive(clap::Args)]
pub struct Options {
    /// Run the tests whose names contain one of these, instead of the chosen few
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// Run every end-to-end test. That takes hours
    #[arg(long, conflicts_with = "filters")]
    all: bool,
    /// Leave out the tests whose names contain this
    #[arg(long, value_name = "FILTER")]
    skip: Vec<String>,
    /// Leave out the tests that have passed on that machine, as recorded in target/vm
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    machines: Machines,
    /// Test this binary instead of the debug build. A release build is much faster under emulation
    #[arg(long, value_name = "PATH")]
    gputrace: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct CommandOptions {
    #[command(flatten)]
    machines: Machines,
    /// The program and its arguments. It starts in the folder `tests`, and can read the workspace
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

#[derive(clap::Args)]
struct Machines {
    /// The kernel to boot: 5.10, 6.1 or 6.12 [default: each on x86_64, and 6.12 on aarch64]
    #[arg(long, value_name = "SERIES", value_parser = kernel::series)]
    kernel: Option<&'static str>,
    /// The processor: x86_64 or aarch64 [default: both, or with --kernel this machine's]
    #[arg(long)]
    arch: Option<Arch>,
    /// Boot arm64 with pages of 64 KiB. That kernel is built at its first use
    #[arg(long, conflicts_with_all = ["kernel", "arch"])]
    large_pages: bool,
    /// The processors of each machine
    #[arg(long, default_value_t = 1, value_name = "COUNT", value_parser = clap::value_parser!(u8).range(1..=8))]
    cpus: u8,
    /// How long each test or command may take
    #[arg(long, default_value_t = 900, value_name = "SECONDS")]
    limit: u64,
}

/// Copies of the binaries for one processor, which a later build leaves alone.
struct Suite {
    arch: Arch,
    dir: TempDir,
    tests: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let kernels = options.machines.kernels();
    let mut arches: Vec<_> = kernels.iter().map(|kernel| kernel.arch).collect();
    arches.dedup();
    ensure!(options.gputrace.is_none() || arches.len() == 1, "a binary is for one processor: give --arch too");
    Machine::require(&kernels)?;
    let suites = thread::scope(|scope| {
        // This has the downloads overlap with the build. A machine that lacks its kernel tries again, and says why.
        scope.spawn(|| kernels.iter().for_each(|kernel| _ = kernel.files()));
        arches.into_iter().map(|arch| Suite::build(arch, options)).collect::<Result<Vec<_>>>()
    })?;

    let machines = suites.iter().flat_map(|suite| {
        kernels.iter().filter(|kernel| kernel.arch == suite.arch).map(move |kernel| (*kernel, suite))
    });
    let (waiting, failures) = (Mutex::new(machines), Mutex::new(Vec::new()));
    let next = || waiting.lock().ok()?.next();
    let at_once = thread::available_parallelism()?.get().div_ceil(options.machines.cpus.into()).min(kernels.len());
    thread::scope(|scope| {
        for _ in 0..at_once {
            scope.spawn(|| {
                while let Some((kernel, suite)) = next() {
                    if let Err(error) = suite.run_on(kernel, options) {
                        failures.lock().expect("no thread panics with it").push(format!("{kernel}: {error:#}"));
                    }
                }
            });
        }
    });
    let failures = failures.into_inner()?;
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

pub fn run_command(options: &CommandOptions) -> Result<()> {
    let kernels = options.machines.kernels();
    Machine::require(&kernels)?;
    let job = Program::new(&options.command[0]).args(&options.command[1..]);
    kernels.into_iter().try_for_each(|kernel| options.machines.with(kernel, Size::WithTools).run_alone(&job, &[]))
}

impl Machines {
    fn with(&self, kernel: Kernel, size: Size) -> Machine {
        Machine { kernel, size, cpus: self.cpus, limit: Duration::from_secs(self.limit) }
    }

    /// The slowest comes first.
    fn kernels(&self) -> Vec<Kernel> {
        let kernel = |arch, series| Kernel { arch, series, has_large_pages: self.large_pages };
        if let Some(series) = self.kernel {
            return vec![kernel(self.arch.unwrap_or(Arch::THIS), series)];
        }
        let mut all = vec![kernel(Arch::Aarch64, NEWEST)];
        if !self.large_pages {
            all.extend(kernel::SERIES.map(|(series, _)| kernel(Arch::X86_64, series)));
        }
        all.retain(|kernel| self.arch.is_none_or(|arch| arch == kernel.arch));
        all
    }
}

impl Suite {
    fn build(arch: Arch, options: &Options) -> Result<Self> {
        let artifacts = cross::compile(arch, "build", &["--workspace", "--bins", "--test", "e2e"])?;
        let e2e = artifacts.iter().find(|artifact| artifact.profile.test && artifact.target.name == "e2e");
        let gputrace = options.gputrace.clone().map_or_else(|| cargo::gputrace_in(&artifacts), Ok)?;
        let dir = scratch()?;
        for (file, name) in
            [(&e2e.context("cargo built no end-to-end tests")?.executable, "e2e"), (&gputrace, "gputrace")]
        {
            fs::copy(file, dir.path().join(name)).with_context(|| format!("cannot copy {}", file.display()))?;
        }
        let e2e = cross::runnable(arch, &dir.path().join("e2e"));
        let filters = match &options.filters[..] {
            [] if !options.all => CHOSEN.to_vec(),
            filters => filters.iter().map(String::as_str).collect(),
        };
        let mut tests = test::list(&e2e.args(&filters))?;
        for filter in filters {
            ensure!(tests.iter().any(|test| test.contains(filter)), "no end-to-end test matches {filter}");
        }
        tests.retain(|test| !options.skip.iter().any(|filter| test.contains(filter)));
        system::require(&test::packages_for(&tests))?;
        Ok(Self { arch, dir, tests })
    }

    /// Runs the tests on one machine, and prints a line for each and the output of those that fail.
    fn run_on(&self, kernel: Kernel, options: &Options) -> Result<()> {
        let results = Results::of(&kernel)?;
        let mut machine = options.machines.with(kernel, Size::WithTools);
        let mut all = self.tests.clone();
        all.retain(|test| {
            needs::unmet(&machine, test)
                .inspect(|lack| println!("{kernel} {test} ... left out, since {lack}"))
                .is_none()
        });
        let tests = if options.resume { results.unfinished(&all) } else { all.clone() };
        let jobs = tests.iter().map(|test| self.job(test)).collect::<Result<Vec<_>>>()?;
        if tests.iter().all(|test| WITHOUT_TOOLS.iter().any(|module| test.starts_with(module))) {
            machine.size = Size::Small;
        }
        let mut failed = 0;
        machine.run(&jobs, &[self.dir.path()], |index, outcome| {
            let start = format!("{kernel} [{}/{}] {}", index + 1, tests.len(), tests[index]);
            match &outcome.failure {
                None => println!("{start} ... ok, {} s", outcome.took.as_secs()),
                Some(failure) => println!("{start} ... FAILED: {failure}\n{}", outcome.output),
            }
            failed += usize::from(outcome.failure.is_some());
            results.record(&tests[index], &outcome)
        })?;
        ensure!(failed == 0, "{failed} of {} tests failed: see {}", tests.len(), results.dir.display());
        println!("{kernel}: {} tests passed", all.len());
        Ok(())
    }

    fn job(&self, test: &str) -> Result<Program> {
        let mut job = Program::new(self.dir.path().join("e2e")).args(["--exact", "--nocapture", "--color=never", test]);
        if self.arch == Arch::THIS {
            job = job.env("PATH", env::var_os("PATH").unwrap_or_default());
        }
        test::with_settings(job, &self.dir.path().join("gputrace"))
    }
}
