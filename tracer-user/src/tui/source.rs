//! Source files. Their paths come from the target or from a capture, so they can name anything.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read},
    os::{fd::AsFd, unix::fs::MetadataExt},
    time::Duration,
};

use rustix::{
    fs::{self, FileType, Mode, OFlags, ResolveFlags},
    io::Errno,
    process::getuid,
};

use super::errand::Errand;
use crate::{target::Pid, text};

const MAX_BYTES: u64 = 4 << 20;
const MAX_LINE_CHARS: usize = 400;
const MAX_FILES: usize = 32;
/// Reads under way at once. On a file system that hangs, they never end.
const MAX_READS: usize = 8;
/// How long a frame waits for a file before it is drawn without.
const PATIENCE: Duration = Duration::from_millis(3);
/// procfs, sysfs, debugfs and tracefs, whose files look regular and can act when they are read.
const KERNEL_FILE_SYSTEMS: [fs::FsWord; 4] = [0x9fa0, 0x6265_6572, 0x6462_6720, 0x7472_6163];

pub struct Source {
    text: String,
    /// Where each line begins.
    starts: Vec<u32>,
    pub modified_unix_ns: i128,
}

impl Source {
    /// Lines count from 1.
    pub fn line(&self, number: u32) -> Option<String> {
        let start = *self.starts.get((number as usize).checked_sub(1)?)?;
        let line: String = self.text[start as usize..].lines().next()?.chars().take(MAX_LINE_CHARS).collect();
        Some(line.replace('\t', "    "))
    }
}

enum Entry {
    Reading(Errand<Source>),
    Read(Result<Source, String>),
}

impl Entry {
    /// Whether it has just been read.
    fn settle(&mut self, patience: Duration) -> bool {
        let Self::Reading(errand) = self else { return false };
        let Some(result) = errand.result(patience) else { return false };
        *self = Self::Read(result.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => "it is not on this machine".into(),
            io::ErrorKind::PermissionDenied => "you have no permission to read it".into(),
            _ => error.to_string(),
        }));
        true
    }
}

#[derive(Default)]
pub struct Sources(HashMap<(Option<Pid>, String), Entry>);

impl Sources {
    /// The file, or why not. That of a `running` process is looked for under its root first, as in a container.
    pub fn get(&mut self, path: &str, running: Option<Pid>) -> Result<&Source, &str> {
        let key = (running, path.to_owned());
        if !self.0.contains_key(&key) && self.reads() < MAX_READS {
            if self.0.len() >= MAX_FILES {
                self.0.retain(|_, entry| matches!(entry, Entry::Reading(_)));
            }
            let path = path.to_owned();
            let mut entry = Entry::Reading(Errand::as_user(move || read(&path, running)));
            entry.settle(PATIENCE);
            self.0.insert(key.clone(), entry);
        }
        match self.0.get(&key) {
            Some(Entry::Read(result)) => result.as_ref().map_err(String::as_str),
            _ => Err("it is still being read"),
        }
    }

    pub fn reads(&self) -> usize {
        self.0.values().filter(|entry| matches!(entry, Entry::Reading(_))).count()
    }

    /// Whether a file has arrived since the last call.
    pub fn poll(&mut self) -> bool {
        self.0.values_mut().map(|entry| entry.settle(Duration::ZERO)).filter(|arrived| *arrived).count() > 0
    }
}

fn read(path: &str, running: Option<Pid>) -> io::Result<Source> {
    let root = running.filter(|_| path.starts_with('/')).and_then(|pid| {
        fs::open(format!("/proc/{pid}/root"), OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok()
    });
    let inside = root.and_then(|root| open(root, path, ResolveFlags::IN_ROOT).ok());
    let file = inside.map_or_else(|| open(fs::CWD, path, ResolveFlags::empty()), Ok)?;
    let meta = file.metadata()?;
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other(format!("it is larger than {}", text::bytes(MAX_BYTES))));
    }
    if bytes.contains(&0) {
        return Err(io::Error::other("it is not text"));
    }
    let text = String::from_utf8_lossy(&bytes).into_owned();
    let starts = [0].into_iter().chain(memchr::memchr_iter(b'\n', text.as_bytes()).map(|at| at as u32 + 1)).collect();
    let modified_unix_ns = i128::from(meta.mtime()) * 1_000_000_000 + i128::from(meta.mtime_nsec());
    Ok(Source { text, starts, modified_unix_ns })
}

/// Looks before it opens, since opening a device or a FIFO can act or block.
fn open(root: impl AsFd, path: &str, resolve: ResolveFlags) -> io::Result<File> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    // Links such as /proc/self/fd/3 lead to what gputrace opened with all its rights.
    let found = match fs::openat2(&root, path, flags, Mode::empty(), resolve | ResolveFlags::NO_MAGICLINKS) {
        // Linux before 5.6 cannot be traced, but can show a capture.
        Err(Errno::NOSYS) if resolve.is_empty() && !getuid().is_root() => fs::openat(&root, path, flags, Mode::empty()),
        found => found,
    }?;
    let is_regular = FileType::from_raw_mode(fs::fstat(&found)?.st_mode) == FileType::RegularFile;
    if !is_regular || KERNEL_FILE_SYSTEMS.contains(&fs::fstatfs(&found)?.f_type) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let again = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&found));
    Ok(fs::open(again, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into())
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn lines_count_from_one_and_are_bounded() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, [&b"\tone\r\n\n\xffthree\n"[..], &[b'x'; 1000], b"\n"].concat()).unwrap();
        for running in [None, Some(Pid(std::process::id())), Some(Pid(u32::MAX))] {
            let source = read(file.path().to_str().unwrap(), running).unwrap();
            let lines = [0, 1, 2, 3, 5, u32::MAX].map(|number| source.line(number));
            assert_eq!(
                lines,
                [None, Some("    one".into()), Some("".into()), Some("\u{fffd}three".into()), None, None]
            );
            assert_eq!(source.line(4).unwrap().len(), MAX_LINE_CHARS);
        }
    }

    #[test]
    fn only_regular_text_of_a_bounded_size_is_read() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name: &str| dir.path().join(name).to_str().unwrap().to_owned();
        fs::mknodat(fs::CWD, path("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
        File::create(path("large")).unwrap().set_len(1 << 32).unwrap();
        std::fs::write(path("binary"), b"a\0b").unwrap();
        let held = File::create(path("held")).unwrap();
        for (path, reason) in [
            (path("fifo"), "not a regular file"),
            (path(""), "not a regular file"),
            ("/dev/zero".into(), "not a regular file"),
            ("/proc/self/environ".into(), "not a regular file"),
            (format!("/proc/self/fd/{}", held.as_raw_fd()), "symbolic links"),
            (path("large"), "larger than 4.0 MiB"),
            (path("binary"), "not text"),
        ] {
            let error = read(&path, None).err().unwrap().to_string();
            assert!(error.contains(reason), "{path}: {error}");
        }
    }
}
