//! Decides whether a child could have made a traced call in its blind window: the time from its fork until its probes
//! are live.
//!
//! A child inherits its parent's breakpoints. If it has hit none of them, it has made no traced call.

use std::path::{Path, PathBuf};

/// A fork of a process without CUDA is assumed to need at least this long to load CUDA and call it.
const BRIEF_NS: u64 = 50_000_000;

/// What is known of a child when it is forked.
#[derive(Clone, Copy, Debug, Default)]
pub struct AtFork {
    pub time_ns: u64,
    /// Whether it came from `vfork` or `posix_spawn`, and so may do nothing but exec or exit.
    pub shares_memory: bool,
    /// Whether its parent had traced functions mapped.
    pub has_traced_code: bool,
    /// Whether its parent had probes, so that it has breakpoints on those functions and in the loader.
    pub has_breakpoints: bool,
}

/// What is known of a child just after its probes went live.
#[derive(Clone, Copy, Debug)]
pub struct AtAttach {
    pub time_ns: u64,
    /// Whether it had traced functions mapped.
    pub has_traced_code: bool,
    /// Whether it had hit a breakpoint, or `None` if that could not be told.
    pub trapped: Option<bool>,
}

#[derive(Debug)]
pub struct BlindWindow {
    pub at_fork: AtFork,
    /// The program that the child has exec'd, if any.
    pub program: Option<PathBuf>,
    /// The program that its parent ran, if that is known.
    pub copy_of: Option<PathBuf>,
    missed: bool,
}

impl BlindWindow {
    pub fn new(at_fork: AtFork) -> Self {
        Self { at_fork, program: None, copy_of: None, missed: false }
    }

    /// Takes an exec inside the window. `could_call` judges the program that the exec ends, which ran wholly unseen.
    pub fn exec(&mut self, program: PathBuf, could_call: impl FnOnce(&Path) -> bool) {
        self.missed |= match self.program.replace(program) {
            Some(before) => could_call(&before),
            None => self.at_fork.has_traced_code && !self.at_fork.shares_memory,
        };
    }

    /// Ends the window of a child that never got probes, because it or the run ended first. Returns whether a call
    /// could have been missed.
    pub fn end(self, time_ns: u64, trapped: Option<bool>, could_call: impl FnOnce(&Path) -> bool) -> bool {
        let was_brief = time_ns.saturating_sub(self.at_fork.time_ns) < BRIEF_NS;
        self.missed
            || match (&self.program, self.evidence(trapped)) {
                (Some(program), _) => could_call(program),
                (None, Some(trapped)) => trapped,
                (None, None) if was_brief => self.at_fork.has_traced_code && !self.at_fork.shares_memory,
                (None, None) => self.at_fork.has_traced_code || self.copy_of.as_deref().is_none_or(could_call),
            }
    }

    /// Ends the window of a child that has its probes now. Returns whether a call could have been missed.
    pub fn close(self, at_attach: AtAttach) -> bool {
        self.missed || (at_attach.has_traced_code && self.evidence(at_attach.trapped) != Some(false))
    }

    /// Keeps `trapped` only where it proves something. An exec removes the breakpoints, and the kernel's record of a
    /// hit.
    fn evidence(&self, trapped: Option<bool>) -> Option<bool> {
        trapped.filter(|_| self.at_fork.has_breakpoints && self.program.is_none())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const WORKER: AtFork = AtFork { time_ns: 0, shares_memory: false, has_traced_code: true, has_breakpoints: true };

    fn is_cuda(program: &Path) -> bool {
        program == Path::new("train")
    }

    #[test]
    fn a_worker_that_never_trapped_missed_nothing() {
        let attached =
            |at_fork, trapped| BlindWindow::new(at_fork).close(AtAttach { time_ns: 1, has_traced_code: true, trapped });
        assert!(!attached(WORKER, Some(false)));
        assert!(attached(WORKER, Some(true)) && attached(WORKER, None));
        assert!(attached(AtFork { has_breakpoints: false, ..WORKER }, Some(false)));
    }

    #[test]
    fn a_spawned_tool_missed_nothing() {
        let mut window = BlindWindow::new(AtFork { shares_memory: true, ..WORKER });
        window.exec("sh".into(), is_cuda);
        window.exec("uname".into(), is_cuda);
        assert!(!window.end(u64::MAX, None, is_cuda));
    }

    #[test]
    fn a_copy_that_lived_long_unseen_could_have_loaded_cuda() {
        let subshell = AtFork { has_traced_code: false, ..WORKER };
        assert!(!BlindWindow::new(subshell).end(1_000_000, None, is_cuda));
        assert!(BlindWindow::new(subshell).end(1_000_000_000, None, is_cuda));
    }

    #[test]
    fn a_copy_of_a_shell_missed_nothing_however_long_it_lived() {
        let missed = |has_traced_code, parent: &str| {
            let mut window = BlindWindow::new(AtFork { has_traced_code, ..WORKER });
            window.copy_of = Some(parent.into());
            window.end(1_000_000_000, None, is_cuda)
        };
        assert!(!missed(false, "sh"));
        assert!(missed(false, "train") && missed(true, "sh"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_cuda_program_in_the_window_is_never_passed_over(
            flags: [bool; 3],
            programs in proptest::collection::vec(prop_oneof![Just("sh"), Just("train")], 1..5),
            trapped: Option<bool>,
            attached: bool,
        ) {
            let [shares_memory, has_traced_code, has_breakpoints] = flags;
            let mut window = BlindWindow::new(AtFork { time_ns: 0, shares_memory, has_traced_code, has_breakpoints });
            programs.iter().for_each(|program| window.exec(program.into(), is_cuda));
            let at_attach = AtAttach { time_ns: 1, has_traced_code: programs.last() == Some(&"train"), trapped };
            let missed = if attached { window.close(at_attach) } else { window.end(1, trapped, is_cuda) };
            prop_assert_eq!(missed, programs.contains(&"train") || (has_traced_code && !shares_memory));
        }
    }
}
