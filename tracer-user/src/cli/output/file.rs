//! The file that `-o` names. A regular file is replaced whole or not at all, and a capture never.

use std::{
    fs::{self, File, Metadata},
    io::{self, ErrorKind, Read, Seek},
    os::unix::fs::{MetadataExt, fchown},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{FallocateFlags, Mode, PROC_SUPER_MAGIC},
    io::Errno,
};

use crate::capture::{
    MAGIC,
    draft::{Draft, open_parent},
};

/// As many symbolic links in a row as Linux follows. See `MAXSYMLINKS` in
/// <https://github.com/torvalds/linux/blob/v6.12/include/linux/namei.h>.
const MAX_LINKS: usize = 40;

pub(super) struct OutputFile {
    pub file: File,
    /// The temporary name of `file`. It is `None` if `file` is the destination itself, or is not in the destination's
    /// folder.
    draft: Option<Draft>,
    /// The regular file that is to be replaced.
    old: Option<File>,
}

impl OutputFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        // The kernel follows the links first, so that one which it forbids to follow is an error here too.
        let metadata = match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            metadata => Some(metadata?),
        };
        let is_stream = metadata.as_ref().is_some_and(|metadata| !metadata.is_file());
        let Some(target) = link_target(path)?.filter(|_| !is_stream) else {
            // Whoever opened a file as standard output has already emptied it, unless it is to be added to.
            let file = File::options().write(true).append(!is_stream).open(path)?;
            return Ok(Self { file, draft: None, old: None });
        };
        // A file that may not be written to is not replaced either.
        let old = metadata.as_ref().map(|_| File::options().write(true).open(path)).transpose()?;
        let mode = metadata.as_ref().map_or(0o666, |metadata| metadata.mode() & 0o777);
        let (file, draft) = match Draft::for_path(&target, Mode::from_raw_mode(mode)) {
            Ok((file, draft)) => (file, Some(draft)),
            Err(error) if old.is_some() && can_only_be_written_to(&error) => (tempfile::tempfile()?, None),
            Err(error) => return Err(error),
        };
        Ok(Self { file, draft, old })
    }

    /// Puts what was written in its place.
    pub fn commit(mut self) -> io::Result<()> {
        let Some(old) = &mut self.old else {
            return self.draft.map_or(Ok(()), |mut draft| draft.replace(&self.file));
        };
        if let Some(draft) = &mut self.draft {
            // Some file systems tell of a full disk only now.
            self.file.sync_data()?;
            take_over_access(&self.file, &old.metadata()?);
            match draft.replace(&self.file) {
                Err(error) if can_only_be_written_to(&error) => {}
                replaced => return replaced,
            }
        }
        copy_over(&mut self.file, old)
    }
}

/// Whether `path` leads to a capture, damaged or not.
pub(super) fn is_capture(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    // Opening a FIFO would wait for a writer.
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == MAGIC
}

/// Follows the links at the end of a path. Returns `None` if one stands for an open descriptor, as `/dev/stdout` does.
fn link_target(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(Some(path)) };
        if rustix::fs::fstatfs(open_parent(&path)?)?.f_type == PROC_SUPER_MAGIC {
            return Ok(None);
        }
        path.pop();
        path.push(target);
    }
    Err(Errno::LOOP.into())
}

/// Whether the error is that of a file whose folder is closed to this user, or that is mounted into a container.
fn can_only_be_written_to(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem | ErrorKind::ResourceBusy)
}

/// Gives a file the mode and the owner of the one that it replaces, as far as this user and the file system allow.
fn take_over_access(file: &File, old: &Metadata) {
    let _ = file.set_permissions(old.permissions());
    let _ = fchown(file, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(file, None, Some(old.gid())));
}

/// Overwrites `old` in place. The room is reserved first, so that a full disk still leaves the old file as it was.
fn copy_over(new: &mut File, old: &mut File) -> io::Result<()> {
    let length = new.metadata()?.len();
    if let Err(errno @ (Errno::NOSPC | Errno::DQUOT)) =
        rustix::fs::fallocate(&*old, FallocateFlags::KEEP_SIZE, 0, length)
    {
        return Err(errno.into());
    }
    new.rewind()?;
    io::copy(new, old)?;
    old.set_len(length)
}
