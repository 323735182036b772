//! Chooses the processes that `attach` traces or `dump` reads: those named by its options, or else those that the user picks from a
//! list.

use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use regex_lite::Regex;

use crate::{
    target::{self, Pid, Process, find},
    text::printable,
};

/// How many characters of a command line the list shows.
const COMMAND_WIDTH: usize = 90;

#[derive(Args)]
pub struct Choice {
    /// The process to trace, or one of its threads; give it again for more. With no --pid, --name or --cgroup, the
    /// processes that use CUDA are listed to pick from
    #[arg(long, short, value_name = "N")]
    pid: Vec<u32>,
    /// Trace the processes whose name or command line matches this regular expression
    #[arg(long, value_name = "PATTERN", value_parser = Regex::new)]
    name: Vec<Regex>,
    /// Trace the processes of this cgroup, and of those below it
    #[arg(long, value_name = "PATH")]
    cgroup: Vec<PathBuf>,
}

/// Nothing was chosen, and there is nobody to ask.
#[derive(Debug, thiserror::Error)]
#[error("say what to trace, with --pid, --name or --cgroup")]
pub struct NoChoice;

pub struct Chosen {
    pub process: Process,
    /// Whether it was asked for by its PID, so that a failure to trace it fails the command.
    pub is_required: bool,
}

impl Choice {
    /// Returns at least one process, or fails. `require_rights` is called before any search.
    pub fn processes(&self, require_rights: fn() -> Result<()>) -> Result<Vec<Chosen>> {
        target::require_own_proc()?;
        let mut required = Vec::new();
        for pid in &self.pid {
            let process = Process::open(Pid(*pid))?;
            let is_own = process.pid().0 == std::process::id();
            ensure!(!is_own, "PID {pid} is gputrace itself. Give the PID of a CUDA program");
            required.push(process);
        }
        // Without rights, a search would pass over other users' processes in silence.
        if !self.name.is_empty() || !self.cgroup.is_empty() {
            require_rights()?;
        } else if required.is_empty() {
            required = pick(require_rights)?;
        }
        let searches = self.name.iter().map(find::by_name).chain(self.cgroup.iter().map(|path| find::in_cgroup(path)));
        let found = searches.collect::<Result<Vec<_>>>()?.into_iter().flatten().map(|process| (process, false));
        let mut chosen: Vec<Chosen> = Vec::new();
        for (process, is_required) in required.into_iter().map(|process| (process, true)).chain(found) {
            if chosen.iter().all(|other| other.process.pid() != process.pid()) {
                chosen.push(Chosen { process, is_required });
            }
        }
        Ok(chosen)
    }
}

fn pick(require_rights: fn() -> Result<()>) -> Result<Vec<Process>> {
    let (candidates, mut out) = (find::using_cuda(), io::stderr());
    if candidates.is_empty() {
        writeln!(out, "No process that this user can inspect has loaded CUDA.")?;
        bail!(NoChoice);
    }
    writeln!(out, "Processes that use CUDA:\n{:>4}  {:>7}  {:>4}  command", "#", "PID", "rank")?;
    for (number, process) in (1..).zip(&candidates) {
        let rank = process.rank().map(|rank| rank.to_string()).unwrap_or_default();
        let command: String = printable(&process.command().unwrap_or_default()).chars().take(COMMAND_WIDTH).collect();
        writeln!(out, "{number:>4}  {:>7}  {rank:>4}  {command}", process.pid())?;
    }
    ensure!(io::stdin().is_terminal() && out.is_terminal(), NoChoice);
    require_rights()?;
    loop {
        write!(out, "Trace which? Give numbers from the first column, `all`, or `q` to quit: ")?;
        let answer = io::stdin().lines().next().context(NoChoice)??;
        ensure!(answer.trim() != "q", NoChoice);
        if let Some(numbers) = picked(&answer, candidates.len()) {
            return Ok((1..).zip(candidates).filter(|(number, _)| numbers.contains(number)).map(|row| row.1).collect());
        }
    }
}

fn picked(answer: &str, rows: usize) -> Option<Vec<usize>> {
    if answer.trim().eq_ignore_ascii_case("all") {
        return Some((1..=rows).collect());
    }
    let words = answer.split([' ', ',', '\t']).filter(|word| !word.is_empty());
    let numbers = words.map(|word| word.parse().ok().filter(|number| (1..=rows).contains(number)));
    numbers.collect::<Option<Vec<_>>>().filter(|numbers| !numbers.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_names_rows_of_the_list() {
        assert_eq!(picked(" 3, 1 ", 3), Some(vec![3, 1]));
        assert_eq!(picked("ALL", 2), Some(vec![1, 2]));
        for answer in ["", "0", "4", "1 x"] {
            assert_eq!(picked(answer, 3), None, "{answer}");
        }
    }
}
