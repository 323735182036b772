//! Writes JSON. Names keep their exact value, escaped so that a terminal does not act on them.

use std::io::{self, Write};

use crate::text;

pub(crate) fn write(report: &impl serde::Serialize, out: &mut (impl Write + ?Sized)) -> io::Result<()> {
    serde_json::to_writer_pretty(Escaping(&mut *out), report)?;
    writeln!(out)
}

/// Escapes the controls that JSON allows in a string. `serde_json` never splits a character between writes.
struct Escaping<W>(W);

impl<W: Write> Write for Escaping<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.iter().all(|byte| *byte < 0x7f) {
            return self.0.write(bytes);
        }
        for character in str::from_utf8(bytes).map_err(io::Error::other)?.chars() {
            if character >= '\x7f' && text::is_active(character) {
                character.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(self.0, "\\u{unit:04x}"))?;
            } else {
                write!(self.0, "{character}")?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
