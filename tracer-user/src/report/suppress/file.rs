//! Reads the text of a suppression file, in UTF-8 or UTF-16 and with any kind of line ending.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};
use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

use crate::text;

const MAX_FILE_BYTES: u64 = 64 << 20;

pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}. Give --suppressions a file in valgrind's format", path.display()))?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "{} is larger than {}. Give --suppressions a file in valgrind's format",
        path.display(),
        text::bytes(MAX_FILE_BYTES)
    );
    Ok(decode(&bytes))
}

/// UTF-8, or the UTF-16 that Windows tools write, with any kind of line ending made `\n`.
pub fn decode(bytes: &[u8]) -> String {
    // A byte-order mark overrides this guess.
    let encoding = match bytes {
        [1..=0xff, 0, ..] => UTF_16LE,
        [0, 1..=0xff, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, ..) = encoding.decode(bytes);
    // A newline that `echo` has appended to UTF-16 is half a character.
    let text = text.trim_end_matches(char::REPLACEMENT_CHARACTER);
    // Files that were joined have a byte-order mark each.
    text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{feff}', "")
}
