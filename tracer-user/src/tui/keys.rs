//! A terminal's input becomes keys and clicks.

use ratatui::layout::Position;

const ESCAPE: u8 = 0x1b;
/// Bytes after which an escape sequence that has not ended is given up.
const MAX_SEQUENCE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Char(char),
    /// With Ctrl held, as a small letter.
    Control(u8),
    Enter,
    Escape,
    Backspace,
    Tab,
    BackTab,
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    Home,
    End,
    Click(Position),
    WheelUp,
    WheelDown,
}

/// Decodes a terminal's input, whose sequences can be split between reads.
#[derive(Debug, Default)]
pub struct Keys {
    pending: Vec<u8>,
}

impl Keys {
    /// Whether a sequence has begun, and not ended.
    pub fn is_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    /// No bytes mean a pause, which is what tells the Escape key from the start of a sequence.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Key> {
        if bytes.is_empty() {
            return Vec::from_iter((std::mem::take(&mut self.pending) == [ESCAPE]).then_some(Key::Escape));
        }
        let mut keys = Vec::new();
        for &byte in bytes {
            // A control character is a key of its own even within a sequence, so Ctrl-C always works.
            if byte < b' ' && std::mem::take(&mut self.pending) == [ESCAPE] && byte == ESCAPE {
                keys.push(Key::Escape);
            }
            self.pending.push(byte);
            let unfinished = match self.pending[..] {
                [ESCAPE] | [ESCAPE, b'[' | b'O'] => true,
                // The old form of a mouse report, whose three raw bytes must not be taken for keys.
                [ESCAPE, b'[', b'M', ..] => self.pending.len() < 6,
                [ESCAPE, b'[', .., last] => last < b'@' && self.pending.len() < MAX_SEQUENCE,
                _ => str::from_utf8(&self.pending).is_err_and(|error| error.error_len().is_none()),
            };
            if !unfinished {
                keys.extend(key(&self.pending));
                self.pending.clear();
            }
        }
        keys
    }
}

fn key(bytes: &[u8]) -> Option<Key> {
    Some(match bytes {
        b"\r" | b"\n" => Key::Enter,
        b"\t" => Key::Tab,
        b"\x7f" | b"\x08" => Key::Backspace,
        [control @ 1..=26] => Key::Control(control - 1 + b'a'),
        [ESCAPE, b'[', b'M', button, column, row] => {
            return mouse([button, column, row].map(|byte| byte.saturating_sub(b' ').into()));
        }
        [ESCAPE, b'[', b'<', numbers @ .., b'M'] => {
            let numbers: Option<Vec<u16>> =
                str::from_utf8(numbers).ok()?.split(';').map(|it| it.parse().ok()).collect();
            return mouse(numbers?.try_into().ok()?);
        }
        [ESCAPE, b'[' | b'O', rest @ ..] => match rest {
            b"A" => Key::Up,
            b"B" => Key::Down,
            b"C" => Key::Right,
            b"D" => Key::Left,
            b"Z" => Key::BackTab,
            b"5~" => Key::PageUp,
            b"6~" => Key::PageDown,
            b"H" | b"1~" | b"7~" => Key::Home,
            b"F" | b"4~" | b"8~" => Key::End,
            _ => return None,
        },
        _ => Key::Char(str::from_utf8(bytes).ok()?.chars().next().filter(|character| !character.is_control())?),
    })
}

/// Columns and rows count from 1.
fn mouse([button, column, row]: [u16; 3]) -> Option<Key> {
    match button {
        0 => Some(Key::Click(Position::new(column.checked_sub(1)?, row.checked_sub(1)?))),
        64 => Some(Key::WheelUp),
        65 => Some(Key::WheelDown),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_decoded_across_reads() {
        let mut keys = Keys::default();
        assert_eq!(keys.feed(b"\x1b"), []);
        assert_eq!(keys.feed(b"[6"), []);
        assert_eq!(keys.feed(b"~\x1bOA2\xc3"), [Key::PageDown, Key::Up, Key::Char('2')]);
        assert_eq!(keys.feed(b"\xb6"), [Key::Char('ö')]);
        assert_eq!(keys.feed(b"\x1b[1;5Q\x1bq\xff"), [], "Ctrl-F2, Alt-q and a byte of no character mean nothing");
        assert_eq!(keys.feed(b"\x1b[1\x03\x1b\x1b"), [Key::Control(b'c'), Key::Escape]);
        assert_eq!(keys.feed(b""), [Key::Escape]);
    }

    #[test]
    fn both_forms_of_mouse_report_are_decoded() {
        let mut keys = Keys::default();
        let click = Key::Click(Position::new(80, 4));
        assert_eq!(keys.feed(b"\x1b[<0;81;5M\x1b[<0;81;5m\x1b[<65;1;1M\x1b[<0;0;0M"), [click, Key::WheelDown]);
        assert_eq!(keys.feed(b"\x1b[M q%\x1b[M#q%"), [click], "column 81 is spelled q, and does not quit");
    }
}
