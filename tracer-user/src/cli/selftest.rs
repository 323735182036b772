//! `gputrace selftest`: takes its options, and prints the table of checks.

use std::{
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use clap::{Args, builder::PossibleValuesParser};

use super::{ignore_closed_pipe, output, say, values::duration};
use crate::selftest::{self, Options};

#[derive(Args)]
pub struct Arguments {
    /// The Python whose PyTorch, Triton, JAX and CuPy are used [default: python3]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Also write the table as JSON to this file, or with - to standard output in its place
    #[arg(long, value_name = "PATH")]
    json: Option<PathBuf>,
    /// Keep the captures in this folder
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Check these subjects alone, separated by commas
    #[arg(long, value_name = "SUBJECT", value_delimiter = ',', value_parser = PossibleValuesParser::new(selftest::subject_names()))]
    only: Vec<String>,
    /// The longest that one subject may take
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "30s")]
    timeout: Duration,
    /// The NVML library [default: libnvidia-ml.so.1]
    #[arg(long, value_name = "PATH")]
    nvml_lib: Option<PathBuf>,
    /// The CUPTI library [default: the first that is found]
    #[arg(long, value_name = "PATH")]
    cupti_lib: Option<PathBuf>,
}

/// Prints the table, and then fails if a check did.
pub fn selftest(arguments: Arguments) -> Result<()> {
    let Arguments { python, json, keep, only, timeout, nvml_lib, cupti_lib } = arguments;
    let options = Options { only, timeout, keep, python, nvml_library: nvml_lib, cupti_library: cupti_lib };
    let table = selftest::run(&options, |subject| {
        if io::stderr().is_terminal() {
            say(format_args!("checking {subject}"));
        }
    })?;
    if json.as_deref() != Some(Path::new("-")) {
        ignore_closed_pipe(write!(io::stdout(), "{table}"))?;
    }
    if let Some(path) = json {
        let write = |out: &mut dyn Write, _: &_| Ok(writeln!(out, "{}", serde_json::to_string_pretty(&table)?)?);
        output::deliver(&path, &[] as &[&Path], "writing", write)?;
    }
    table.verdict()
}
