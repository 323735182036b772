//! A name in a directory, and the safe ways for root to put a file there.
//!
//! The directory is opened once, so renaming it, or swapping a part of its path later, redirects nothing.

use std::{
    ffi::OsString,
    fs::File,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::fchown,
    },
    path::Path,
};

use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, Stat},
    io::Errno,
};

use super::{
    Cause,
    draft::{self, Draft},
};

const PRIVATE: Mode = Mode::RUSR.union(Mode::WUSR);

pub(super) struct Place {
    directory: OwnedFd,
    name: OsString,
    owner: Option<(u32, u32)>,
}

impl Place {
    pub fn open(path: &Path, owner: Option<(u32, u32)>) -> Result<Self, Cause> {
        let name = draft::file_name(path).ok_or(Cause::NotReplaceable("a directory"))?.to_owned();
        let directory = draft::open_parent(path).map_err(Cause::write)?;
        draft::remove_abandoned(directory.as_fd(), &name);
        Ok(Self { directory, name, owner })
    }

    /// Returns the regular file that has the name, if there is one. Anything else there is an error.
    pub fn existing_file(&self) -> Result<Option<Stat>, Cause> {
        let stat = match fs::statat(&self.directory, &self.name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => return Ok(None),
            result => result.map_err(Cause::write)?,
        };
        Err(Cause::NotReplaceable(match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => return Ok(Some(stat)),
            FileType::Directory => "a directory",
            FileType::Symlink => "a symbolic link",
            FileType::Fifo => "a FIFO",
            FileType::Socket => "a socket",
            _ => "a device",
        }))
    }

    /// Returns whether the name belongs to a file other than this one.
    pub fn is_taken_from(&self, file: &File) -> Result<bool, Cause> {
        let own = fs::fstat(file).map_err(Cause::write)?;
        Ok(self.existing_file()?.is_some_and(|stat| (stat.st_dev, stat.st_ino) != (own.st_dev, own.st_ino)))
    }

    /// Creates the file under the name, which must be free.
    pub fn create(&self) -> Result<File, Cause> {
        // `O_EXCL` refuses a symbolic link, even a dangling one.
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = match fs::openat(&self.directory, &self.name, flags, PRIVATE) {
            Err(Errno::EXIST) => return Err(Cause::Exists),
            opened => File::from(opened.map_err(Cause::write)?),
        };
        self.give_to_owner(&file);
        Ok(file)
    }

    pub fn draft(&self) -> Result<(File, Draft), Cause> {
        Draft::create(self.directory.as_fd(), &self.name, PRIVATE).map_err(Cause::Write)
    }

    /// Has `rename` put a draft under the name, in place of the regular file that may be there.
    pub fn publish(&self, file: &File, rename: impl FnOnce(&File) -> io::Result<()>) -> Result<(), Cause> {
        file.sync_data().map_err(Cause::Write)?;
        self.existing_file()?;
        rename(file).map_err(Cause::Write)?;
        // Last, because linking and renaming another user's file can take further capabilities.
        self.give_to_owner(file);
        Ok(())
    }

    /// Frees the name if `file` has it. This cleans up after another error, which is the one to report.
    pub fn remove(&self, file: &File) {
        if matches!(self.is_taken_from(file), Ok(false)) {
            let _ = fs::unlinkat(&self.directory, &self.name, AtFlags::empty());
        }
    }

    /// Changes the file's owner. Failure is only a warning, since FAT and NFS with root squashed refuse it.
    fn give_to_owner(&self, file: &File) {
        if let Some((user, group)) = self.owner
            && let Err(error) = fchown(file, Some(user), Some(group))
        {
            log::warn!("cannot give {} to user {user}: {error}; read it with sudo", self.name.display());
        }
    }
}
