//! The terminal UI. It has its own thread, so a slow terminal never slows collection.
//!
//! `keys` and `action` turn input into changes of the `state`; `feed` turns the recording into a `view`, which has the
//! rows of each page's table; `draw` turns both into a screen.

mod action;
mod cursor;
mod draw;
mod drill;
mod errand;
mod export;
mod feed;
mod flame;
mod keys;
mod look;
mod menu;
mod needle;
mod pages;
mod run;
mod sort;
mod source;
mod state;
mod style;
mod terminal;
#[cfg(test)]
mod tests;
mod view;

use std::{
    io,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

pub use self::look::Look;
use self::{terminal::Terminal, view::Origin};
use crate::{model::Recording, report::Suppressions};

/// How long the end waits for a thread that a blocked terminal may be holding up.
const GRACE: Duration = Duration::from_millis(500);

/// What a key asks of the session.
pub type Hook = Box<dyn Fn() + Send>;

#[derive(Default)]
pub struct Options {
    pub suppressions: Suppressions,
    pub look: Look,
    pub on_scan: Option<Hook>,
    pub on_mark: Option<Hook>,
}

/// What only a session of gputrace's own can be asked for.
pub(crate) struct Controls {
    pub on_dump: Hook,
    /// Switches between sampled and exact tracing, or says why this run cannot.
    pub on_switch: Result<Hook, String>,
}

/// Dropping it stops the UI and restores the terminal. So does a panic on any thread.
pub struct Tui {
    terminal: Arc<Terminal>,
    /// Disconnects when the thread has ended.
    ended: mpsc::Receiver<()>,
}

impl Tui {
    /// Takes over the terminal on stdout. If the UI ends before it is dropped, because the user quit, the terminal
    /// went away or a thread panicked, it restores the terminal and then calls `on_quit`.
    pub fn start(
        recording: Arc<Mutex<Recording>>,
        options: Options,
        on_quit: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        Self::start_on(Terminal::of_process()?, recording, Origin::Live, options, None, on_quit)
    }

    /// [`Self::start`] for a session of gputrace's own.
    pub(crate) fn start_with_controls(
        recording: Arc<Mutex<Recording>>,
        options: Options,
        controls: Controls,
        on_quit: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        Self::start_on(Terminal::of_process()?, recording, Origin::Live, options, Some(controls), on_quit)
    }

    /// [`Self::start`] on a run that is over.
    pub fn view(recording: Recording, options: Options, on_quit: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        Self::start_on(Terminal::of_process()?, Arc::new(recording.into()), Origin::Saved, options, None, on_quit)
    }

    fn start_on(
        terminal: Arc<Terminal>,
        recording: Arc<Mutex<Recording>>,
        origin: Origin,
        options: Options,
        controls: Option<Controls>,
        on_quit: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        let (running, ended) = mpsc::channel();
        let tui = Self { terminal: terminal.clone(), ended };
        thread::Builder::new().name("tui".into()).spawn(move || {
            let _running: mpsc::Sender<()> = running;
            let ending = Ending { terminal, on_quit: Some(on_quit) };
            // An error means that the terminal is gone, and with it the place to say so.
            let _ = run::run(&ending.terminal, recording, origin, &options, controls.as_ref());
        })?;
        Ok(tui)
    }
}

impl Drop for Tui {
    fn drop(&mut self) {
        self.terminal.dismiss();
        let _ = self.ended.recv_timeout(GRACE);
    }
}

/// Runs however the UI's thread ends.
struct Ending<F: FnOnce()> {
    terminal: Arc<Terminal>,
    on_quit: Option<F>,
}

impl<F: FnOnce()> Drop for Ending<F> {
    fn drop(&mut self) {
        self.terminal.restore();
        if let Some(on_quit) = self.on_quit.take().filter(|_| !self.terminal.is_dismissed()) {
            on_quit();
        }
    }
}
