//! Declares the commands, and the options of `attach` and `run`. The doc comments here are the text of `--help`.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use clap::{ArgGroup, Args, Parser, Subcommand};

use super::{
    choose::Choice,
    source::Suppress,
    values::{buffer_size, calls, duration, percent, size},
};
use crate::{
    probes::{self, LinkPolicy, SitePolicy, StackPolicy, TableSize},
    report,
    session::Settings,
};

const ADVANCED: &str = "Advanced";
const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);

/// Attach to a running CUDA process: call latencies, GPU memory leaks and whole stacks
#[derive(Parser)]
#[command(name = "gputrace", version, max_term_width = 120)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print diagnostics, those of the BPF programs included. Turns the terminal UI off
    #[arg(long, global = true, help_heading = ADVANCED)]
    pub debug: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Trace running processes
    Attach {
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        trace: Trace,
        #[command(flatten)]
        node: super::node_arguments::Node,
    },
    /// Start a command and trace it from its first instruction
    // The GPU's work is joined to the launch that caused it.
    #[command(group = ArgGroup::new("launches").args(["gpu_timing", "no_launches"]))]
    Run {
        #[command(flatten)]
        trace: Trace,
        #[command(flatten)]
        inject: super::inject::Inject,
        #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Show what running processes are doing now, without a probe; needs only the right to read them
    Dump(super::dump::Arguments),
    /// Report on a saved run; needs neither root nor a GPU
    Report(super::saved::ReportArguments),
    /// Export a saved run for another tool
    Export(super::saved::ExportArguments),
    /// Show what changed between two saved runs, or between two marks
    Diff(super::diff::Arguments),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Install the man pages, shell completions and helper libraries that a package has
    Extras {
        /// The folder that has gputrace as bin/gputrace, such as /usr/local
        prefix: PathBuf,
    },
    /// Say what a column, metric or finding means, and what it does not
    Explain {
        /// A heading or a JSON name, such as p99 or utilization; without one, list them
        term: Vec<String>,
    },
    /// Open saved runs in the terminal UI; needs neither root nor a GPU
    View(super::view::Options),
    /// Say what works on this machine, and what would be probed in a process
    Doctor {
        /// Also list this process's CUDA functions and their probe sites
        #[arg(long, short, value_name = "N")]
        pid: Option<u32>,
        /// And those that --host and --host-copies would probe
        #[arg(long, requires = "pid")]
        host: bool,
        /// The NVML library [default: libnvidia-ml.so.1]
        #[arg(long, value_name = "PATH")]
        nvml_lib: Option<PathBuf>,
    },
    /// Check gputrace against this machine's GPU, and print a table for a bug report
    Selftest(super::selftest::Arguments),
    /// Run one of the selftest's workloads
    #[command(name = crate::selftest::WORKLOAD_COMMAND, hide = true)]
    SelftestWorkload {
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<OsString>,
    },
}

/// The options that `attach` and `run` share.
#[derive(Args)]
pub struct Trace {
    /// The capture; %p stands for the PID, %r for the rank and %h for the host name [default: gputrace-PID-TIME.gtrace]
    #[arg(short, long, value_name = "PATH")]
    pub output: Option<PathBuf>,
    /// Replace the capture if it exists
    #[arg(long)]
    pub force: bool,
    /// Stop tracing after this long, such as 30s or 2m30s
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// No terminal UI. run never has one, nor does attach when standard output is not a terminal
    #[arg(long)]
    pub no_tui: bool,
    #[command(flatten)]
    look: crate::tui::Look,
    /// Also trace the host heap and anonymous mappings. Every malloc and free then costs microseconds
    #[arg(long, conflicts_with = "entry_only")]
    host: bool,
    /// Also trace libc's memcpy and memmove, and record those of at least MIN bytes. Every call pays for the probe
    #[arg(long, value_name = "MIN", value_parser = size, num_args = 0..=1, require_equals = true, default_missing_value = "0")]
    host_copies: Option<u64>,
    /// At the end, and on `s` in the UI, pause the target and class each outstanding block as lost or reachable
    #[arg(long, conflicts_with = "entry_only")]
    scan: bool,
    /// The longest that a scan may pause the target; past it, the blocks stay unscanned
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "10s", requires = "scan")]
    scan_timeout: Duration,
    /// Sample the stack of every traced thread 100 times a second, on a CPU or not. The target is never stopped
    #[arg(long)]
    pub profile: bool,
    /// Sample page faults, with their stacks and what they touch, on x86-64. Every page fault on the machine then costs a little more
    #[arg(long)]
    pub page_faults: bool,
    /// Make each call of this function a region, as an NVTX range is; give it again for more
    #[arg(long, value_name = "FUNCTION", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    region: Vec<String>,
    /// Which calls record their stack
    #[arg(long, value_enum, default_value_t)]
    stacks: StackPolicy,
    /// Which of CUDA's layers get probes. One alone halves the cost of a runtime call
    #[arg(long, value_enum, default_value_t)]
    layers: probes::Layers,
    /// No probes on kernel launches and polls, for a job that launches constantly. Kernels and their counts are then unknown
    #[arg(long)]
    no_launches: bool,
    /// No probe on PyTorch's caching allocator. Only what makes its cache grow is then seen
    #[arg(long)]
    pub no_tensors: bool,
    /// Probe a program even if it looks as if it moves its own code, as to huge pages. If it does, it dies of SIGTRAP
    #[arg(long)]
    pub probe_copied_code: bool,
    /// Do not read the threads of a job that has fallen silent, nor what holds its growing tensors
    #[arg(long)]
    pub no_auto_dump: bool,
    /// Do not look at threads between their CUDA calls. Gaps, steps and hidden waits are then unknown
    #[arg(long)]
    pub no_gaps: bool,
    /// Do not trace child processes
    #[arg(long)]
    no_children: bool,
    /// No return probes: latency, errors and leaks are then unavailable
    #[arg(long)]
    entry_only: bool,
    /// Trace frequent calls only in short windows, and estimate the rest, to stay under --max-overhead (1 if not given).
    /// It needs Linux 6.6
    #[arg(long, conflicts_with = "scan")]
    pub sampled: bool,
    /// The share of a thread's time that tracing may take. Without --sampled, shed host copies, then heap tracing, then
    /// stacks, whenever it takes more
    #[arg(long, value_name = "PCT", value_parser = percent)]
    pub max_overhead: Option<f64>,
    /// Keep return probes in a program that can switch stacks or cancel threads, if it does neither inside a CUDA call
    #[arg(long, conflicts_with = "entry_only", help_heading = ADVANCED)]
    keep_return_probes: bool,
    /// The size of the event buffer, rounded up to a power of two [default: 16MiB, or 4MiB where that is enough]
    #[arg(long, value_name = "SIZE", value_parser = buffer_size)]
    buffer: Option<u32>,
    /// How many single calls the capture keeps for timelines, half from the start and half from the end, or `all`.
    /// Totals and histograms always have every call [default: 20000]
    #[arg(long, value_name = "N|all", value_parser = calls)]
    keep_calls: Option<u64>,
    /// The NVML library [default: libnvidia-ml.so.1]
    #[arg(long, value_name = "PATH")]
    nvml_lib: Option<PathBuf>,
    /// How often NVML and /proc are sampled [default: 200ms, or 1s with --all]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub sample_interval: Option<Duration>,
    /// Serve Prometheus metrics on this port of loopback, or on ADDRESS:PORT
    #[arg(long, value_name = "ADDR", value_parser = crate::serve::address)]
    listen: Option<std::net::SocketAddr>,
    /// Your own words about the run, shown in the UI and in reports
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    #[command(flatten)]
    pub suppress: Suppress,
    /// Where in each function its probe goes
    #[arg(long, value_enum, default_value_t, help_heading = ADVANCED)]
    sites: SitePolicy,
    /// How probes are attached
    #[arg(long, value_enum, default_value_t, help_heading = ADVANCED)]
    links: LinkPolicy,
    /// Native stacks only, without Python frames
    #[arg(long, help_heading = ADVANCED)]
    no_python: bool,
    #[arg(skip)]
    pub table_size: TableSize,
}

impl Trace {
    /// Takes a smaller buffer and tables of that size, for a target that has no bursts of deep new stacks, unless the
    /// options record much.
    pub fn expect_few_events(&mut self, size: TableSize) {
        if !(self.host || self.host_copies.is_some() || self.stacks == StackPolicy::All) && self.buffer.is_none() {
            (self.buffer, self.table_size) = (Some(4 << 20), size);
        }
    }

    pub fn settings(&self, suppressions: report::Suppressions) -> Settings {
        Settings {
            probes: probes::Options {
                buffer_bytes: self.buffer.unwrap_or(probes::DEFAULT_BUFFER_BYTES),
                stacks: self.stacks,
                python: !self.no_python,
                entry_only: self.entry_only,
                layers: self.layers,
                no_launches: self.no_launches,
                keep_return_probes: self.keep_return_probes,
                max_overhead: self.max_overhead.filter(|_| !self.sampled),
                children: !self.no_children,
                host: self.host,
                host_copies: self.host_copies,
                sites: self.sites,
                links: self.links,
            },
            label: self.label.clone(),
            regions: self.region.clone(),
            listen: self.listen,
            keep_calls: self.keep_calls,
            look: self.look,
            suppressions,
            duration: self.duration,
            scan: self.scan.then_some(self.scan_timeout),
            nvml_library: self.nvml_lib.clone(),
            sample_interval: self.sample_interval.unwrap_or(SAMPLE_INTERVAL),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpu_timing_is_refused_without_launches() {
        let parse = |line: &str| Cli::try_parse_from(line.split(' ')).map(drop).map_err(|error| error.to_string());
        assert_eq!(parse("gputrace attach --pid 1 --no-launches"), Ok(()));
        assert_eq!(parse("gputrace run --no-launches true"), Ok(()));
        let refusal = parse("gputrace run --no-launches --gpu-timing true").unwrap_err();
        assert!(refusal.contains("'--no-launches' cannot be used with '--gpu-timing'"), "{refusal}");
    }
}
