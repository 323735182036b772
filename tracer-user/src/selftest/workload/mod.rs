//! The side of the selftest that calls CUDA, in a process of its own.
//!
//! A workload sets itself up, sends a message to say that it is ready, and waits for a line on its input. It then does
//! its work, sends what it knows of that, and exits at the end of its input. A message is a line of JSON after
//! [`PREFIX`], since libraries print too. One with the member `absent` or `error` is the last.

pub mod breakpoints;
pub mod cuda;
pub mod kernels;

use std::{
    ffi::{OsStr, OsString},
    io::{self, Write},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Absent;
use crate::target::{Invoker, launch};

/// This word in place of a workload's name runs the arguments as the user behind `sudo`.
pub const AS_INVOKER: &str = "as-invoker";
/// Starts each message. The embedded C++ and Python have a copy of it.
pub const PREFIX: &str = "selftest: ";

/// A workload takes its arguments, and returns its own account of its work.
pub type Workload = fn(&[OsString]) -> Result<Value>;

/// Runs the workload that `words` name, and returns the status to exit with. The process must have one thread.
pub fn main(words: &[OsString], find: fn(&OsStr) -> Option<Workload>) -> Result<u8> {
    let (name, arguments) = words.split_first().context("name a workload")?;
    if let (true, [program, arguments @ ..]) = (name == AS_INVOKER, arguments) {
        return Ok(launch::exec(program, arguments, Invoker::from_sudo().as_ref(), &[]) as u8);
    }
    let work = find(name).context("there is no such workload")?;
    match work(arguments) {
        Ok(known) => send(&known)?,
        Err(error) => {
            send(&json!({ if error.is::<Absent>() { "absent" } else { "error" }: format!("{error:#}") }))?;
            return Ok(1);
        }
    }
    wait_for_end();
    Ok(0)
}

pub fn send(message: &Value) -> Result<()> {
    Ok(writeln!(io::stdout(), "{PREFIX}{message}")?)
}

/// Says that set-up is over, and waits to be told to work.
pub fn ready() -> Result<()> {
    send(&json!({}))?;
    ensure!(io::stdin().read_line(&mut String::new())? != 0, "the selftest has ended");
    Ok(())
}

pub fn wait_for_end() {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
}
