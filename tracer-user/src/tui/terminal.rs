//! The terminal's modes, input and output.
//!
//! crossterm only encodes the output: its reader spins for ever on a terminal that has hung up. Output goes past the
//! lock on stdout, so that a blocked terminal holds up no other thread.

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Write},
    os::fd::{AsFd, OwnedFd},
    panic,
    sync::{
        Arc, Mutex, Once,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

use ratatui::{
    backend::{Backend, CrosstermBackend},
    buffer::Buffer,
    layout::Rect,
};
use rustix::{
    event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll},
    io::Errno,
    termios::{self, OptionalActions, Termios},
};

use super::{GRACE, draw::MIN_SIZE};
use crate::mutex::lock;

/// The alternate screen, no cursor, no wrapping.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[?25l\x1b[?7l";
pub(super) const LEAVE: &[u8] = b"\x1b[?1000l\x1b[?1006l\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l";
/// Reports of clicks and of the wheel, in the form that has no limit on columns.
const MOUSE_ON: &[u8] = b"\x1b[?1000h\x1b[?1006h";
const MOUSE_OFF: &[u8] = b"\x1b[?1000l\x1b[?1006l";
const CLEAR: &[u8] = b"\x1b[2J";
/// Columns or rows drawn at most, whatever size the terminal claims.
const MAX_SIDE: u16 = 1000;

pub(super) struct Terminal {
    input: File,
    output: File,
    modes: Termios,
    /// Readable once the terminal is restored.
    wake: OwnedFd,
    /// Whether the alternate screen is on. Held while writing, so that no frame follows [`LEAVE`].
    entered: Mutex<bool>,
    restoring: Once,
    restored: AtomicBool,
    dismissed: AtomicBool,
}

impl Terminal {
    /// It is restored on a panic too.
    pub fn of_process() -> io::Result<Arc<Self>> {
        if !io::stdout().is_terminal() {
            return Err(io::Error::other("stdout is not a terminal"));
        }
        let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let input = if io::stdin().is_terminal() {
            io::stdin().as_fd().try_clone_to_owned()?.into()
        } else {
            File::open("/dev/tty").or_else(|_| output.try_clone())?
        };
        Self::new(input, output).inspect(Self::restore_on_panic)
    }

    /// Turns on raw mode, in which Ctrl-C and Ctrl-Z are keys and not signals.
    pub fn new(input: File, output: File) -> io::Result<Arc<Self>> {
        let wake = eventfd(0, EventfdFlags::CLOEXEC)?;
        let modes = termios::tcgetattr(&input)?;
        let mut raw = modes.clone();
        raw.make_raw();
        termios::tcsetattr(&input, OptionalActions::Now, &raw)?;
        let (entered, restoring, restored, dismissed) = (false.into(), Once::new(), false.into(), false.into());
        Ok(Arc::new(Self { input, output, modes, wake, entered, restoring, restored, dismissed }))
    }

    /// Before the panic's message is printed, which would otherwise vanish with the alternate screen.
    pub fn restore_on_panic(self: &Arc<Self>) {
        let (terminal, next) = (Arc::downgrade(self), panic::take_hook());
        panic::set_hook(Box::new(move |info| {
            if let Some(terminal) = terminal.upgrade() {
                terminal.restore();
            }
            next(info);
        }));
    }

    /// Returns within [`GRACE`]. A terminal that is blocked for longer leaves the alternate screen when it can.
    pub fn restore(self: &Arc<Self>) {
        self.restoring.call_once(|| {
            self.restored.store(true, Ordering::SeqCst);
            // Each step can fail on a terminal that is gone, and none depends on another.
            let _ = rustix::io::write(&self.wake, &1u64.to_ne_bytes());
            let _ = termios::tcsetattr(&self.input, OptionalActions::Now, &self.modes);
            let (terminal, (done, finished)) = (self.clone(), mpsc::channel());
            match thread::Builder::new().name("tui-restore".into()).spawn(move || done.send(terminal.leave())) {
                Ok(_) => drop(finished.recv_timeout(GRACE)),
                Err(_) => drop((&self.output).write_all(LEAVE)),
            }
        });
    }

    fn leave(&self) -> io::Result<()> {
        let entered = lock(&self.entered);
        if *entered { (&self.output).write_all(LEAVE) } else { Ok(()) }
    }

    pub fn is_restored(&self) -> bool {
        self.restored.load(Ordering::SeqCst)
    }

    /// Restores it on behalf of the UI's owner, who then needs no notice.
    pub fn dismiss(self: &Arc<Self>) {
        self.dismissed.store(true, Ordering::SeqCst);
        self.restore();
    }

    pub fn is_dismissed(&self) -> bool {
        self.dismissed.load(Ordering::SeqCst)
    }

    pub fn enter(&self) -> io::Result<()> {
        self.write(ENTER)
    }

    pub fn set_mouse(&self, on: bool) -> io::Result<()> {
        self.write(if on { MOUSE_ON } else { MOUSE_OFF })
    }

    pub fn area(&self) -> io::Result<Rect> {
        let size = termios::tcgetwinsize(&self.output)?;
        Ok(match (size.ws_col, size.ws_row) {
            // A serial line, or a pseudo-terminal that was never given a size.
            (0, _) | (_, 0) => Rect::new(0, 0, MIN_SIZE.width, MIN_SIZE.height),
            (width, height) => Rect::new(0, 0, width.min(MAX_SIDE), height.min(MAX_SIDE)),
        })
    }

    /// Writes what differs between two screens.
    pub fn show(&self, shown: &Buffer, next: &Buffer) -> io::Result<()> {
        let (mut bytes, changes) = if shown.area == next.area {
            (Vec::new(), shown.diff(next))
        } else {
            (CLEAR.to_vec(), Buffer::empty(next.area).diff(next))
        };
        CrosstermBackend::new(&mut bytes).draw(changes.into_iter())?;
        self.write(&bytes)
    }

    fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        let mut entered = lock(&self.entered);
        while !bytes.is_empty() && !self.is_restored() {
            *entered = true;
            match rustix::io::write(&self.output, bytes) {
                Ok(written) => bytes = &bytes[written..],
                // Another program can leave a terminal non-blocking.
                Err(Errno::AGAIN | Errno::INTR) => _ = self.wait(&self.output, PollFlags::OUT, GRACE)?,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// What was typed within `timeout`. Fails if the terminal has hung up.
    pub fn read(&self, timeout: Duration) -> io::Result<Vec<u8>> {
        if !self.wait(&self.input, PollFlags::IN, timeout)? || self.is_restored() {
            return Ok(Vec::new());
        }
        let mut bytes = [0; 1024];
        match (&self.input).read(&mut bytes) {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(length) => Ok(bytes[..length].to_vec()),
            Err(error) if matches!(error.kind(), io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock) => {
                Ok(Vec::new())
            }
            Err(error) => Err(error),
        }
    }

    /// Whether `file` became ready, or failed, before the timeout and before the terminal was restored.
    fn wait(&self, file: &File, flags: PollFlags, timeout: Duration) -> io::Result<bool> {
        let mut files = [PollFd::new(file, flags), PollFd::new(&self.wake, PollFlags::IN)];
        match poll(&mut files, Some(&Timespec::try_from(timeout).map_err(io::Error::other)?)) {
            Ok(_) | Err(Errno::INTR) => Ok(!files[0].revents().is_empty()),
            Err(error) => Err(error.into()),
        }
    }
}
