//! A name in a directory, and the safe ways for root to put a file there.
//!
//! The directory is opened once, so renaming it, or swapping a part of its path later, redirects nothing.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    hash::{BuildHasher, RandomState},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::fchown},
    },
    path::Path,
};

use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, Stat},
    io::Errno,
};

use super::Cause;

const PRIVATE: Mode = Mode::RUSR.union(Mode::WUSR);

pub(super) struct Place {
    directory: OwnedFd,
    name: OsString,
    owner: Option<(u32, u32)>,
}

/// A file that is not under the capture's name yet. Dropping it leaves nothing behind.
pub(super) struct Draft {
    directory: OwnedFd,
    temporary_name: String,
    /// It is in the directory, under `temporary_name`.
    linked: bool,
}

impl Place {
    pub fn open(path: &Path, owner: Option<(u32, u32)>) -> Result<Self, Cause> {
        // `file_name` overlooks a trailing `/` or `/.`.
        let name = path.file_name().filter(|name| path.as_os_str().as_bytes().ends_with(name.as_bytes()));
        let name = name.ok_or(Cause::NotReplaceable("a directory"))?.to_owned();
        let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self { directory: fs::open(parent, flags, Mode::empty()).map_err(Cause::write)?, name, owner })
    }

    /// The regular file that has the name, if there is one. Anything else there is an error.
    pub fn occupant(&self) -> Result<Option<Stat>, Cause> {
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

    /// Whether the name belongs to a file other than this one.
    pub fn is_taken_from(&self, file: &File) -> Result<bool, Cause> {
        let own = fs::fstat(file).map_err(Cause::write)?;
        Ok(self.occupant()?.is_some_and(|stat| (stat.st_dev, stat.st_ino) != (own.st_dev, own.st_ino)))
    }

    /// Takes the name, which must be free.
    pub fn create(&self) -> Result<File, Cause> {
        let file = self.create_named(&self.name).map_err(|errno| match errno {
            Errno::EXIST => Cause::Exists,
            errno => Cause::write(errno),
        })?;
        self.hand_over(&file);
        Ok(file)
    }

    /// A file with no name where the file system has those, so that not even `kill -9` leaves it behind.
    pub fn draft(&self) -> Result<(File, Draft), Cause> {
        let directory = self.directory.try_clone().map_err(Cause::Write)?;
        let temporary_name = format!(".gputrace-{:016x}.tmp", RandomState::new().hash_one(&self.name));
        let unnamed = fs::openat(&directory, ".", OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, PRIVATE);
        // Giving it a name later needs /proc.
        let (file, linked) = match unnamed.map(File::from) {
            Ok(file) if Path::new(&proc_path(&file)).exists() => (file, false),
            _ => (self.create_named(temporary_name.as_ref()).map_err(Cause::write)?, true),
        };
        Ok((file, Draft { directory, temporary_name, linked }))
    }

    /// Puts a draft under the name in one step, replacing the regular file that may be there.
    pub fn publish(&self, file: &File, draft: &mut Draft) -> Result<(), Cause> {
        file.sync_data().map_err(Cause::Write)?;
        self.occupant()?;
        if !draft.linked {
            fs::linkat(fs::CWD, proc_path(file), &self.directory, &draft.temporary_name, AtFlags::SYMLINK_FOLLOW)
                .map_err(Cause::write)?;
            draft.linked = true;
        }
        fs::renameat(&self.directory, &draft.temporary_name, &self.directory, &self.name).map_err(Cause::write)?;
        draft.linked = false;
        // Last, because linking and renaming another user's file can take further capabilities.
        self.hand_over(file);
        Ok(())
    }

    /// Frees the name if `file` has it. This cleans up after another error, which is the one to report.
    pub fn remove(&self, file: &File) {
        if matches!(self.is_taken_from(file), Ok(false)) {
            let _ = fs::unlinkat(&self.directory, &self.name, AtFlags::empty());
        }
    }

    /// `O_EXCL` refuses a symbolic link, even a dangling one.
    fn create_named(&self, name: &OsStr) -> Result<File, Errno> {
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
        fs::openat(&self.directory, name, flags, PRIVATE).map(File::from)
    }

    /// Some file systems refuse (FAT, NFS with root squashed), and a capture is worth having there too.
    fn hand_over(&self, file: &File) {
        if let Some((user, group)) = self.owner
            && let Err(error) = fchown(file, Some(user), Some(group))
        {
            log::warn!("cannot give {} to user {user}: {error}; read it with sudo", self.name.display());
        }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if self.linked {
            let _ = fs::unlinkat(&self.directory, &self.temporary_name, AtFlags::empty());
        }
    }
}

fn proc_path(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
