//! Why a capture could not be written or read, and what to do about it.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use super::VERSION;

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("the file already exists; pass --force to replace it, or choose another name with -o")]
    Exists,
    #[error("this is {0}, and a capture is only written to a regular file; choose another name with -o")]
    NotReplaceable(&'static str),
    #[error("another file has taken the capture's name and is left alone; move it away to let gputrace save again")]
    Displaced,
    #[error("cannot write the capture: {}; {}", .0, write_fix(.0))]
    Write(io::Error),
    #[error("the capture is behind since a write failed; free some space, and gputrace will write it anew")]
    Behind,
    #[error("cannot read the capture: {}; {}", .0, read_fix(.0))]
    Read(io::Error),
    #[error("the file is empty, so it is no capture; record one with `gputrace attach` or `gputrace run`")]
    Empty,
    #[error("not a gputrace capture; name the .gtrace file that `gputrace attach` or `gputrace run` wrote")]
    NotACapture,
    #[error("the capture has format version {0}, and this gputrace reads up to version {VERSION}; upgrade gputrace")]
    Newer(u32),
    #[error("the capture has no usable block: the first {0}; copy the file again, or record a new one")]
    NoBlock(Damage),
    #[error("the capture exceeds the limit of {0}, which no real run comes near; record it again")]
    TooLarge(&'static str),
}

impl Cause {
    pub(super) fn at(self, path: &Path) -> Error {
        Error { path: path.to_owned(), cause: self }
    }

    pub(super) fn write(error: impl Into<io::Error>) -> Self {
        Self::Write(error.into())
    }
}

fn write_fix(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => "create its directory, or choose another with -o",
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => "choose a writable directory with -o",
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space, or choose another disk with -o",
        _ => "choose another place with -o",
    }
}

fn read_fix(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::PermissionDenied => "only its owner can read a capture, so use sudo, or `sudo chown $USER` the file",
        ErrorKind::IsADirectory => "name a .gtrace file inside it",
        _ => "check the path",
    }
}

/// What is wrong with a block. Completes "the block ...".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error("is cut short")]
    Cut,
    #[error("is corrupt (its checksum does not match)")]
    Checksum,
    #[error("is corrupt (it is larger than the limit of 256 MiB)")]
    Oversized,
    #[error("holds data that this version of gputrace does not understand")]
    Undecodable,
}
