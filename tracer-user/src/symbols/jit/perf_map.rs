//! Reads `/tmp/perf-PID.map`, to which a JIT compiler appends a line `START SIZE NAME` for each function.
//!
//! See <https://github.com/gregkh/linux/blob/v6.12.122/tools/perf/Documentation/jit-interface.txt>.

use std::{
    io::{Read, Seek, SeekFrom},
    ops::Range,
    os::unix::fs::MetadataExt,
    path::Path,
    sync::Arc,
};

use crate::target::{Pid, Process, proc_file};

/// The most that is read of one process's map.
const MAX_BYTES: u64 = 64 << 20;
const MAX_FUNCTIONS: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 4096;

#[derive(Default)]
pub struct PerfMap {
    /// They are in the file's order. A later line replaces an earlier one for the same address.
    functions: Vec<(Range<u64>, Arc<[u8]>)>,
    inode: u64,
    /// The end of the last whole line.
    position: u64,
    bytes_read: u64,
}

impl PerfMap {
    pub fn find(&mut self, process: &Process, own_pid: Pid, address: u64) -> Option<Arc<[u8]>> {
        self.catch_up(process, own_pid);
        // The unread part of a map that is past its bounds may have replaced any line.
        let is_whole = self.bytes_read < MAX_BYTES && self.functions.len() < MAX_FUNCTIONS;
        is_whole.then(|| self.name_at(address))?
    }

    fn name_at(&self, address: u64) -> Option<Arc<[u8]>> {
        self.functions.iter().rfind(|(code, _)| code.contains(&address)).map(|(_, name)| name.clone())
    }

    fn catch_up(&mut self, process: &Process, own_pid: Pid) -> Option<()> {
        let mut file = process.open_path(Path::new(&format!("/tmp/perf-{own_pid}.map"))).ok()?;
        let meta = file.metadata().ok().filter(|meta| could_have_written(process, meta))?;
        if meta.ino() != self.inode || meta.size() < self.position {
            *self = Self { inode: meta.ino(), bytes_read: self.bytes_read, ..Self::default() };
        }
        let mut text = Vec::new();
        file.seek(SeekFrom::Start(self.position)).ok()?;
        self.bytes_read += file.take(MAX_BYTES - self.bytes_read).read_to_end(&mut text).ok()? as u64;
        self.add_lines(&text);
        Some(())
    }

    /// Takes the whole lines of what follows `position`. The last one may still be being written.
    fn add_lines(&mut self, text: &[u8]) {
        let whole = &text[..memchr::memrchr(b'\n', text).map_or(0, |end| end + 1)];
        self.position += whole.len() as u64;
        let room = MAX_FUNCTIONS - self.functions.len();
        self.functions.extend(whole.split(|byte| *byte == b'\n').filter_map(parse).take(room));
    }
}

/// Checks the file's owner and age, since anyone can make a file in `/tmp`, and an earlier process with the same PID
/// may have left one. A process that has exited can no longer be checked, and passes.
fn could_have_written(process: &Process, file: &std::fs::Metadata) -> bool {
    /// The time of boot is known to a second, and so is the time of a file on some systems.
    const SLACK_SECONDS: i64 = 2;
    let is_owner = |status: String| {
        Some(proc_file::field(&status, "Uid")?.split_whitespace().any(|user| user.parse() == Ok(file.uid())))
    };
    let started = || {
        let stat =
            <procfs::process::Stat as procfs::FromRead>::from_read(process.proc_text("stat")?.as_bytes()).ok()?;
        Some((procfs::boot_time_secs().ok()? + stat.starttime / procfs::ticks_per_second()) as i64)
    };
    (file.uid() == 0 || process.proc_text("status").and_then(is_owner).unwrap_or(true))
        && started().is_none_or(|started| started <= file.mtime().saturating_add(SLACK_SECONDS))
}

fn parse(line: &[u8]) -> Option<(Range<u64>, Arc<[u8]>)> {
    let mut fields = line.splitn(3, |byte| *byte == b' ');
    let mut number = || u64::from_str_radix(str::from_utf8(fields.next()?).ok()?.trim_start_matches("0x"), 16).ok();
    let (start, size) = (number()?, number()?);
    let name = Some(fields.next()?.trim_ascii()).filter(|name| !name.is_empty())?;
    Some((start..start.checked_add(size)?, name[..name.len().min(MAX_NAME_BYTES)].into()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn the_last_line_for_an_address_names_it_however_the_file_grows(
            functions in prop::collection::vec((0..64u64, 0..16u64, "[a-z][a-z :]{0,8}[a-z]", "(0x)?", "[g-z ]{0,9}"), 0..12),
            step in 1..40usize,
        ) {
            let line = |(start, size, name, prefix, junk): &(u64, u64, String, String, String)| {
                format!("{prefix}{start:x} {size:x} {name}\n{junk}\n")
            };
            let (text, mut map) = (functions.iter().map(line).collect::<String>(), PerfMap::default());
            for written in (0..text.len()).step_by(step).chain([text.len()]) {
                map.add_lines(&text.as_bytes()[map.position as usize..written]);
            }
            for address in 0..80 {
                let last = functions.iter().rfind(|(start, size, ..)| (*start..start + size).contains(&address));
                prop_assert_eq!(map.name_at(address), last.map(|function| function.2.as_bytes().into()));
            }
        }
    }
}
