//! Declares the options of `attach --all`. The doc comments here are the text of `--help`.

use std::time::Duration;

use clap::Args;

use super::values::{duration, size};

const HEADING: &str = "A whole machine";
/// The parser waives a requirement for `--all` where one of these is given.
const CHOICES: [&str; 3] = ["pid", "name", "cgroup"];

#[derive(Args)]
pub struct Node {
    /// Trace every process that loads CUDA, now and later, sampled. Save a capture, in the folder that -o names, only when
    /// a job runs out of memory, hangs or is killed
    #[arg(long, help_heading = HEADING, conflicts_with_all = CHOICES, conflicts_with_all = [
        "force", "scan", "host", "host_copies", "page_faults", "no_children", "no_auto_dump",
        "entry_only", "keep_calls",
    ])]
    pub all: bool,
    /// Trace every call, instead of sampling the frequent ones
    #[arg(long, help_heading = HEADING, requires = "all", conflicts_with = "sampled", conflicts_with_all = CHOICES)]
    pub exact: bool,
    /// The most that the captures may take together. The oldest are removed
    #[arg(long, help_heading = HEADING, requires = "all", conflicts_with_all = CHOICES, value_name = "SIZE", value_parser = size, default_value = "1GiB")]
    pub quota: u64,
    /// Take a job to hang once it has done no work for this long, while a call lasts or its ranks wait for each other
    #[arg(long, help_heading = HEADING, requires = "all", conflicts_with_all = CHOICES, value_name = "TIME", value_parser = duration, default_value = "60s")]
    pub hang_after: Duration,
}
