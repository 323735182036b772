//! The kit in a virtual machine of `cargo xtask vm-test`.
//!
//! That machine has no network, and compiles slowly. It leaves a request in a folder that it shares with its host, and
//! the host fetches or builds the thing where both can read it.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, anyhow};
use serde::Serialize;

/// The variable that names the shared folder.
pub const EXCHANGE: &str = "GPUTRACE_TESTKIT_HOST";
/// The variable that says how many times longer the tests' waits may take.
pub const SLOWDOWN: &str = "GPUTRACE_TEST_SLOWDOWN";

/// The limit of a wait that takes at most `usual` on real hardware.
pub fn scaled(usual: Duration) -> Duration {
    let factor = env::var(SLOWDOWN).map_or(Ok(1), |factor| factor.parse());
    usual * factor.unwrap_or_else(|_| panic!("{SLOWDOWN} must be a whole number"))
}

/// The shared folder, in a virtual machine.
pub(crate) fn exchange() -> Option<PathBuf> {
    env::var_os(EXCHANGE).map(PathBuf::from)
}

/// Leaves a request of some kind, and waits for the path that answers it. The host limits the wait.
pub(crate) fn ask(exchange: &Path, kind: &str, request: &impl Serialize) -> Result<PathBuf> {
    let draft = tempfile::Builder::new().prefix("request-").tempfile_in(exchange)?;
    fs::write(&draft, serde_json::to_vec(request)?)?;
    let (question, answer) = (draft.path().with_extension(kind), draft.path().with_extension("answer"));
    draft.persist(question)?;
    while !answer.exists() {
        thread::sleep(Duration::from_millis(50));
    }
    let answer: Result<PathBuf, String> = serde_json::from_slice(&fs::read(answer)?)?;
    answer.map_err(|error| anyhow!(error)).context("on the virtual machine's host")
}
