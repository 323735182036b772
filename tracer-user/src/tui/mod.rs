//! The live terminal UI. It has its own thread, so a slow terminal never slows collection.

mod action;
mod draw;
mod feed;
mod state;
mod terminal;
#[cfg(test)]
mod tests;

use std::{
    env, io,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use ratatui::buffer::Buffer;

use self::{
    action::{Action, Keys},
    feed::Feed,
    state::State,
    terminal::Terminal,
};
use crate::{model::Recording, report::Suppressions};

/// How often the recording and the terminal's size are looked at.
const TICK: Duration = Duration::from_millis(100);
/// How long the end waits for a thread that a blocked terminal may be holding up.
const GRACE: Duration = Duration::from_millis(500);

/// What the key that asks for a scan does.
pub type OnScan = Box<dyn Fn() + Send>;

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
        suppressions: Suppressions,
        on_scan: Option<OnScan>,
        on_quit: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        let terminal = Terminal::of_process()?;
        terminal.restore_on_panic();
        Self::start_on(terminal, recording, suppressions, on_scan, on_quit)
    }

    fn start_on(
        terminal: Arc<Terminal>,
        recording: Arc<Mutex<Recording>>,
        suppressions: Suppressions,
        on_scan: Option<OnScan>,
        on_quit: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        let (running, ended) = mpsc::channel();
        let tui = Self { terminal: terminal.clone(), ended };
        thread::Builder::new().name("tui".into()).spawn(move || {
            let _running: mpsc::Sender<()> = running;
            let ending = Ending { terminal, on_quit: Some(on_quit) };
            // An error means that the terminal is gone, and with it the place to say so.
            let _ = run(&ending.terminal, recording, suppressions, on_scan);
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

fn run(
    terminal: &Terminal,
    recording: Arc<Mutex<Recording>>,
    suppressions: Suppressions,
    on_scan: Option<OnScan>,
) -> io::Result<()> {
    let colour = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let (mut feed, report) = Feed::new(recording, suppressions);
    let mut state = State::new(report);
    let (mut keys, mut shown, mut stale) = (Keys::default(), Buffer::default(), true);
    terminal.enter()?;
    while !terminal.is_restored() {
        if let Some(report) = feed.newer() {
            state.refresh(report);
            stale = true;
        }
        let area = terminal.area()?;
        if stale || area != shown.area {
            let screen = draw::screen(&mut state, area, colour);
            terminal.show(&shown, &screen)?;
            (shown, stale) = (screen, false);
        }
        for action in keys.feed(&terminal.read(TICK)?) {
            if state.apply(action).is_break() {
                return Ok(());
            }
            if let (Action::Scan, Some(on_scan)) = (action, &on_scan) {
                on_scan();
            }
            if action == Action::Redraw {
                shown = Buffer::default();
            }
            stale = true;
        }
    }
    Ok(())
}
