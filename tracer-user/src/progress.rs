//! Draws a progress line on standard error during long work. Nothing is drawn for work that ends quickly, or if
//! standard error is not a terminal.

use std::{
    io::{self, IsTerminal},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const DELAY: Duration = Duration::from_millis(300);
const REDRAW: Duration = Duration::from_millis(100);
/// How long the work waits for the line to be erased. A stopped terminal must not hold it up.
const GRACE: Duration = Duration::from_millis(500);
const UNSIZED: &str = "gputrace: {msg} {spinner} {elapsed}";
const SIZED: &str = "gputrace: {msg} [{bar:24}] {percent}% {elapsed}";

/// A progress line, which is erased when this is dropped. The default value draws nothing.
#[derive(Default)]
pub struct Progress(Option<Drawn>);

struct Drawn {
    /// The amount that is done, and the total.
    counts: Arc<[AtomicU64; 2]>,
    /// Closing it ends the thread.
    alive: mpsc::Sender<()>,
    /// Disconnects when the thread has ended.
    erased: mpsc::Receiver<()>,
}

impl Progress {
    /// Starts a line with a word for the work, such as "exporting".
    pub fn start(doing: &'static str) -> Self {
        if !io::stderr().is_terminal() {
            return Self(None);
        }
        let (drawn, (alive, ended)) = (ProgressBar::hidden().with_message(doing), mpsc::channel());
        let (counts, (erasing, erased)) = (Arc::<[AtomicU64; 2]>::default(), mpsc::channel());
        let shared = counts.clone();
        // A thread draws it, because the work may not call `set` for seconds.
        let thread = thread::Builder::new().name("progress".into()).spawn(move || {
            let mut wait = DELAY;
            while ended.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                if let [done, total @ 1..=u64::MAX] = shared.each_ref().map(|count| count.load(Relaxed)) {
                    drawn.set_length(total);
                    drawn.set_position(done);
                }
                let template = if drawn.length().is_some() { SIZED } else { UNSIZED };
                let style = ProgressStyle::with_template(template).expect("both templates are well formed");
                drawn.set_style(style.progress_chars("=> ").tick_chars(r"-\|/ "));
                if std::mem::replace(&mut wait, REDRAW) == DELAY {
                    drawn.set_draw_target(ProgressDrawTarget::stderr());
                }
                drawn.tick();
            }
            drawn.finish_and_clear();
            drop::<mpsc::Sender<()>>(erasing);
        });
        Self(thread.ok().map(|_| Drawn { counts, alive, erased }))
    }

    pub fn set(&self, done: u64, total: u64) {
        if let Some(Drawn { counts, .. }) = &self.0 {
            counts[0].store(done, Relaxed);
            counts[1].store(total, Relaxed);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(Drawn { alive, erased, .. }) = self.0.take() {
            drop(alive);
            let _ = erased.recv_timeout(GRACE);
        }
    }
}
