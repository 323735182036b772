//! Keys become actions.

use super::state::Pane;

const ESCAPE: u8 = 0x1b;
/// Bytes after which an escape sequence that has not ended is given up.
const MAX_SEQUENCE: usize = 32;

/// What `?` shows.
pub const HELP: [(&str, &str); 11] = [
    ("1-7", "go to a pane; again, zoom it"),
    ("Tab, Shift-Tab", "next or previous pane"),
    ("→ ←, l h", "the same"),
    ("Enter, z", "zoom the pane, or go back to the overview"),
    ("↓ ↑, j k", "select a row or a GPU, or scroll"),
    ("PgDn, PgUp", "a page at a time"),
    ("Home End, g G", "first or last"),
    ("s", "with --scan, pause the target and scan it"),
    ("Ctrl-L", "redraw"),
    ("?", "show or hide this help"),
    ("q, Esc, Ctrl-C", "stop tracing and quit"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Quit,
    /// Closes the help if it is open, and otherwise quits.
    Escape,
    Help,
    Redraw,
    Scan,
    Focus(Pane),
    NextPane,
    PreviousPane,
    Zoom,
    Move(Motion),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motion {
    Up,
    Down,
    PageUp,
    PageDown,
    First,
    Last,
}

/// Decodes a terminal's input, whose escape sequences can be split between reads.
#[derive(Debug, Default)]
pub struct Keys {
    pending: Vec<u8>,
}

impl Keys {
    /// No bytes mean a pause, which is what tells the Escape key from the start of a sequence.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Action> {
        if bytes.is_empty() {
            return Vec::from_iter((std::mem::take(&mut self.pending) == [ESCAPE]).then_some(Action::Escape));
        }
        let mut actions = Vec::new();
        for &byte in bytes {
            // A control character is a key of its own even within a sequence, so Ctrl-C always works.
            if byte.is_ascii_control() {
                self.pending.clear();
            }
            self.pending.push(byte);
            let unfinished = match self.pending[..] {
                [ESCAPE] | [ESCAPE, b'[' | b'O'] => true,
                [ESCAPE, b'[', .., last] => last < b'@' && self.pending.len() < MAX_SEQUENCE,
                _ => false,
            };
            if !unfinished {
                actions.extend(action(&self.pending));
                self.pending.clear();
            }
        }
        actions
    }
}

fn action(key: &[u8]) -> Option<Action> {
    Some(match key {
        b"q" | b"Q" | b"\x03" => Action::Quit,
        b"?" => Action::Help,
        b"s" => Action::Scan,
        b"\x0c" => Action::Redraw,
        [digit @ b'1'..=b'9'] => Action::Focus(*Pane::ALL.get(usize::from(digit - b'1'))?),
        b"\t" | b"l" | b"\x1b[C" | b"\x1bOC" => Action::NextPane,
        b"\x1b[Z" | b"h" | b"\x1b[D" | b"\x1bOD" => Action::PreviousPane,
        b"\r" | b"\n" | b"z" => Action::Zoom,
        b"k" | b"\x1b[A" | b"\x1bOA" => Action::Move(Motion::Up),
        b"j" | b"\x1b[B" | b"\x1bOB" => Action::Move(Motion::Down),
        b"\x1b[5~" => Action::Move(Motion::PageUp),
        b"\x1b[6~" => Action::Move(Motion::PageDown),
        b"g" | b"\x1b[H" | b"\x1bOH" | b"\x1b[1~" | b"\x1b[7~" => Action::Move(Motion::First),
        b"G" | b"\x1b[F" | b"\x1bOF" | b"\x1b[4~" | b"\x1b[8~" => Action::Move(Motion::Last),
        _ => return None,
    })
}
