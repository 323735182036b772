//! A file that gets its name only once it is complete, so that nobody ever finds half of it.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    hash::{BuildHasher, RandomState},
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use rustix::{
    fs::{self, AtFlags, FlockOperation, Mode, OFlags, RenameFlags},
    io::Errno,
};

/// The future name of an unfinished file. Dropping it leaves nothing behind.
pub(crate) struct Draft {
    directory: OwnedFd,
    /// The name that it is meant for.
    name: OsString,
    /// The name that it has meanwhile, if any.
    temporary: Option<String>,
}

impl Draft {
    /// Creates the file with no name where the file system allows that, so that not even `kill -9` leaves it behind.
    pub fn create(directory: BorrowedFd<'_>, name: &OsStr, mode: Mode) -> io::Result<(File, Self)> {
        remove_abandoned(directory, name);
        let mut draft = Self { directory: directory.try_clone_to_owned()?, name: name.to_owned(), temporary: None };
        let flags = OFlags::RDWR | OFlags::CLOEXEC;
        let file = match fs::openat(directory, ".", flags | OFlags::TMPFILE, mode).map(File::from) {
            // Giving it a name later needs /proc.
            Ok(file) if Path::new(&proc_path(&file)).exists() => file,
            _ => draft.claim(|it| fs::openat(directory, it, flags | OFlags::CREATE | OFlags::EXCL, mode))?.into(),
        };
        // The lock tells `remove_abandoned` that its writer lives. A file system without locks has nothing removed.
        let _ = fs::flock(&file, FlockOperation::NonBlockingLockExclusive);
        Ok((file, draft))
    }

    /// Works like [`Self::create`], but takes a path.
    pub fn for_path(path: &Path, mode: Mode) -> io::Result<(File, Self)> {
        let name = file_name(path).ok_or(Errno::ISDIR)?;
        Self::create(open_parent(path)?.as_fd(), name, mode)
    }

    /// Gives the file its name in one step, whatever had that name before.
    pub fn replace(&mut self, file: &File) -> io::Result<()> {
        self.rename(file)?;
        // A capture is read while it is still open here, and on SMB a lock would keep its readers out.
        let _ = fs::flock(file, FlockOperation::Unlock);
        Ok(())
    }

    fn rename(&mut self, file: &File) -> io::Result<()> {
        let temporary = match self.temporary.clone() {
            Some(temporary) => temporary,
            None => match link(file, self.directory.as_fd(), &self.name) {
                // Linux cannot link over a file, so the draft needs a name to be renamed from.
                Err(Errno::EXIST) => {
                    let directory = self.directory.try_clone()?;
                    self.claim(|it| link(file, directory.as_fd(), it.as_ref()).map(|()| it.to_owned()))?
                }
                linked => return Ok(linked?),
            },
        };
        fs::renameat(&self.directory, &temporary, &self.directory, &self.name)?;
        self.temporary = None;
        Ok(())
    }

    /// Works like [`Self::replace`], but removes the old file first. A `kill -9` in between then leaves neither file,
    /// where it would otherwise leave a temporary one.
    pub(super) fn unlink_and_replace(&mut self, file: &File) -> io::Result<()> {
        // While the old file is open, removing its name does not wait for its blocks to be freed.
        let _old = fs::openat(&self.directory, &self.name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        if self.temporary.is_none() {
            let _ = fs::unlinkat(&self.directory, &self.name, AtFlags::empty());
        }
        self.replace(file)
    }

    /// Gives the file a name in its directory, unless another file has that name.
    pub fn add_as(&mut self, file: &File, name: &OsStr) -> io::Result<()> {
        let Some(temporary) = &self.temporary else { return Ok(link(file, self.directory.as_fd(), name)?) };
        match fs::renameat_with(&self.directory, temporary, &self.directory, name, RenameFlags::NOREPLACE) {
            Ok(()) => self.temporary = None,
            // NFS does not know the flag.
            Err(Errno::INVAL) => fs::linkat(&self.directory, temporary, &self.directory, name, AtFlags::empty())?,
            Err(errno) => return Err(errno.into()),
        }
        Ok(())
    }

    /// Has `make` put the file under its usual temporary name, or under a random one if another writer has that.
    fn claim<T>(&mut self, make: impl Fn(&str) -> Result<T, Errno>) -> Result<T, Errno> {
        let mut name = temporary_name(&self.name);
        let made = make(&name).or_else(|errno| {
            name = format!(".gputrace-{:016x}.tmp", RandomState::new().hash_one(&self.name));
            if errno == Errno::EXIST { make(&name) } else { Err(errno) }
        })?;
        self.temporary = Some(name);
        Ok(made)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(temporary) = &self.temporary {
            let _ = fs::unlinkat(&self.directory, temporary, AtFlags::empty());
        }
    }
}

/// Returns the last part of a path. `Path::file_name` overlooks a trailing `/` or `/.`, which name a directory.
pub(super) fn file_name(path: &Path) -> Option<&OsStr> {
    path.file_name().filter(|name| path.as_os_str().as_bytes().ends_with(name.as_bytes()))
}

pub(crate) fn open_parent(path: &Path) -> Result<OwnedFd, Errno> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::open(parent, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
}

/// Derives the temporary name from the final one, so that the next writer finds what a killed one left.
fn temporary_name(name: &OsStr) -> String {
    format!(".gputrace-{:08x}.tmp", crc32fast::hash(name.as_bytes()))
}

/// Removes the draft for `name` that a killed gputrace left, if there is one.
pub(super) fn remove_abandoned(directory: BorrowedFd<'_>, name: &OsStr) {
    let (temporary, flags) = (temporary_name(name), OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC);
    if let Ok(file) = fs::openat(directory, &temporary, flags, Mode::empty())
        && fs::flock(&file, FlockOperation::NonBlockingLockShared).is_ok()
    {
        let _ = fs::unlinkat(directory, &temporary, AtFlags::empty());
    }
}

fn link(file: &File, directory: BorrowedFd<'_>, name: &OsStr) -> Result<(), Errno> {
    fs::linkat(fs::CWD, proc_path(file), directory, name, AtFlags::SYMLINK_FOLLOW)
}

fn proc_path(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

#[cfg(test)]
mod tests {
    use std::{io::Write, mem};

    use super::*;

    /// Returns a draft that has its temporary name, as on NFS or just before it is renamed.
    fn named(path: &Path, text: &str) -> (File, Draft) {
        let (mut file, mut draft) = Draft::for_path(path, Mode::RWXU).unwrap();
        file.write_all(text.as_bytes()).unwrap();
        let directory = open_parent(path).unwrap();
        draft.claim(|it| link(&file, directory.as_fd(), it.as_ref())).unwrap();
        (file, draft)
    }

    #[test]
    fn what_a_killed_writer_left_is_removed_and_what_a_living_one_has_is_not() {
        let directory = tempfile::tempdir().unwrap();
        let (path, entries) = (directory.path().join("out"), || std::fs::read_dir(&directory).unwrap().count());
        let (mut first, mut second) = (named(&path, "first"), named(&path, "second"));
        assert_eq!(entries(), 2);
        for ((file, draft), text) in [(&mut second, "second"), (&mut first, "first")] {
            draft.replace(file).unwrap();
            assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
        }

        // A process that is killed closes its files, and runs no destructor.
        let (file, draft) = named(&path, "killed");
        fs::flock(&file, FlockOperation::Unlock).unwrap();
        mem::forget(draft);
        assert_eq!(entries(), 2);
        drop(Draft::for_path(&path, Mode::RWXU).unwrap());
        assert_eq!((entries(), std::fs::read_to_string(&path).unwrap().as_str()), (1, "first"));
    }

    #[test]
    fn adding_never_replaces() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("taken");
        std::fs::write(&path, "old").unwrap();
        let unnamed = Draft::for_path(&path, Mode::RWXU).unwrap();
        for ((file, mut draft), name) in [(unnamed, "one"), (named(&path, "new"), "two")] {
            assert_eq!(draft.add_as(&file, "taken".as_ref()).unwrap_err().kind(), io::ErrorKind::AlreadyExists);
            draft.add_as(&file, name.as_ref()).unwrap();
        }
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 3);
    }
}
