//! The text of a suppression file, however it was saved.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};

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
    let wide = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    // Files that were joined have a byte-order mark each.
    text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{feff}', "")
}
