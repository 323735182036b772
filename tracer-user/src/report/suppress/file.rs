//! Reads the text of a suppression file, in UTF-8 or UTF-16 and with any kind of line ending.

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

/// Decodes UTF-8, or what a byte-order mark says, and turns every kind of line ending into `\n`.
pub fn decode(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    // Files that were joined have a byte-order mark each.
    text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{feff}', "")
}
