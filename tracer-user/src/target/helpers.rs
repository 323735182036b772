//! Finds a place on disk for the helper libraries that `run` has its command load.
//!
//! A helper needs a path that stays valid for every descendant of the command, also after gputrace has gone, and that
//! no other user can take over. So it is never a temporary file: it is the installed one, or else one in a cache.

use std::{
    env,
    ffi::OsString,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::{
        fd::AsFd,
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, StatVfsMountFlags};

use super::{Invoker, Process, path_of};

/// Where a package has the helpers, under the prefix of `bin/gputrace`.
pub const INSTALLED: &str = "lib/gputrace";
/// Root's caches, in order of preference.
const SYSTEM_CACHES: [&str; 2] = ["/var/cache/gputrace", "/run/gputrace"];

pub struct Helper {
    pub file: &'static str,
    /// The variable through which NVIDIA's code, or the loader, learns of it.
    pub variable: &'static str,
    pub bytes: &'static [u8],
}

pub static NVTX: Helper = Helper {
    file: "libgputrace-nvtx.so",
    variable: "NVTX_INJECTION64_PATH",
    bytes: include_bytes!(concat!(env!("OUT_DIR"), "/libgputrace-nvtx.so")),
};

pub static CUPTI: Helper = Helper {
    file: "libgputrace-cupti.so",
    variable: "CUDA_INJECTION64_PATH",
    bytes: include_bytes!(concat!(env!("OUT_DIR"), "/libgputrace-cupti.so")),
};

pub static HEAP: Helper = Helper {
    file: "libgputrace-heap.so",
    variable: "LD_PRELOAD",
    bytes: include_bytes!(concat!(env!("OUT_DIR"), "/libgputrace-heap.so")),
};

impl Helper {
    /// The library of another tool that the variable already names.
    pub fn rival(&self) -> Option<PathBuf> {
        env::var_os(self.variable).filter(|path| !path.is_empty()).map(PathBuf::from)
    }

    /// The path by which a process was told to load it, if it was.
    pub(crate) fn path_in(&self, process: &Process) -> Option<OsString> {
        let value = process.variable(self.variable)?;
        let listed = env::split_paths(&value).filter(|_| self.variable == HEAP.variable);
        listed.chain([value.clone().into()]).find(|path| path.ends_with(self.file)).map(Into::into)
    }

    /// A path from which `user`, or else gputrace's own user, can load it.
    pub fn place(&self, user: Option<&Invoker>) -> Result<PathBuf> {
        let program = env::current_exe().unwrap_or_default();
        let installed = program.ancestors().nth(2).map(|prefix| prefix.join(INSTALLED).join(self.file));
        if let Some(path) = installed.filter(|path| self.check(path, user).is_ok()) {
            return Ok(path);
        }
        let mut failures = Vec::new();
        for cache in caches() {
            match self.cache_in(&cache).and_then(|path| self.check(&path, user).map(|()| path)) {
                Ok(path) => return Ok(path),
                Err(error) => failures.push(format!("{}: {error}", cache.display())),
            }
        }
        bail!(
            "there is no place for {} ({}). Install it beside gputrace with `gputrace extras PREFIX`, where gputrace \
             is PREFIX/bin/gputrace",
            self.file,
            failures.join("; ")
        )
    }

    fn check(&self, path: &Path, user: Option<&Invoker>) -> io::Result<()> {
        let is_open = |path: &Path, bit: u32| {
            let allows = |user: &Invoker, file: fs::Metadata| {
                file.mode() & if file.uid() == user.uid { bit << 6 } else { bit } != 0
            };
            user.is_none_or(|user| fs::metadata(path).is_ok_and(|file| allows(user, file)))
        };
        let problem = if fs::read(path)? != self.bytes {
            "it holds another file of that name"
        } else if rustix::fs::statvfs(path)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            "it is mounted noexec"
        } else if !is_open(path, 0o4) || !path.ancestors().skip(1).all(|folder| is_open(folder, 0o1)) {
            "the command's user cannot read it"
        } else {
            return Ok(());
        };
        Err(io::Error::other(problem))
    }

    /// Writes it to a cache. The folder is named after the content, so versions that run side by side do not disturb
    /// each other.
    fn cache_in(&self, cache: &Path) -> io::Result<PathBuf> {
        let folder = cache.join(format!("{:08x}", crc32fast::hash(self.bytes)));
        fs::create_dir_all(cache.parent().unwrap_or(cache))?;
        [cache, &folder].into_iter().try_for_each(own_folder)?;
        let path = folder.join(self.file);
        if fs::read(&path).is_ok_and(|bytes| bytes == self.bytes) {
            return Ok(path);
        }
        let fill = |mut file: &File| {
            file.write_all(self.bytes).and_then(|()| file.set_permissions(Permissions::from_mode(0o644)))
        };
        // A file without a name leaves nothing behind if gputrace is killed.
        if let Ok(file) = rustix::fs::open(&folder, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::RUSR) {
            let file = File::from(file);
            fill(&file)?;
            if rustix::fs::linkat(CWD, path_of(file.as_fd()), CWD, &path, AtFlags::SYMLINK_FOLLOW).is_ok()
                || fs::read(&path).is_ok_and(|bytes| bytes == self.bytes)
            {
                return Ok(path);
            }
        }
        let file = tempfile::NamedTempFile::new_in(&folder)?;
        fill(file.as_file())?;
        file.persist(&path)?;
        Ok(path)
    }
}

fn caches() -> Vec<PathBuf> {
    if rustix::process::geteuid().is_root() {
        return SYSTEM_CACHES.map(PathBuf::from).into();
    }
    let named = |variable| env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = named("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    cache.into_iter().chain(named("XDG_RUNTIME_DIR")).map(|folder| folder.join("gputrace")).collect()
}

/// Makes a folder that everyone can enter, and refuses one into which another user could put code.
fn own_folder(path: &Path) -> io::Result<()> {
    match rustix::fs::mkdir(path, Mode::from_raw_mode(0o755)) {
        Ok(()) | Err(rustix::io::Errno::EXIST) => {}
        Err(error) => return Err(error.into()),
    }
    let folder = fs::symlink_metadata(path)?;
    if !folder.is_dir() || folder.uid() != rustix::process::geteuid().as_raw() || folder.mode() & 0o022 != 0 {
        return Err(io::Error::other("it is not a folder that only this user can write to"));
    }
    // The umask may have narrowed it.
    if folder.mode() & 0o755 == 0o755 { Ok(()) } else { fs::set_permissions(path, Permissions::from_mode(0o755)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_holds_one_whole_file_and_mends_a_damaged_one() {
        let dir = tempfile::tempdir().unwrap();
        let cache = dir.path().join("gputrace");
        let path = NVTX.cache_in(&cache).unwrap();
        fs::write(&path, &NVTX.bytes[..100]).unwrap();
        assert!(NVTX.check(&path, None).is_err());
        assert_eq!(NVTX.cache_in(&cache).unwrap(), path);
        assert_eq!(fs::read(&path).unwrap(), NVTX.bytes);
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
    }

    #[test]
    fn a_folder_that_others_can_write_to_or_cannot_enter_is_no_place() {
        let dir = tempfile::tempdir().unwrap();
        let cache = dir.path().join("gputrace");
        let path = CUPTI.cache_in(&cache).unwrap();
        fs::set_permissions(dir.path(), Permissions::from_mode(0o700)).unwrap();
        let other = Invoker { uid: 65533, gid: 65533, name: "other".into() };
        assert!(CUPTI.check(&path, Some(&other)).unwrap_err().to_string().contains("cannot read"));
        fs::set_permissions(&cache, Permissions::from_mode(0o777)).unwrap();
        assert!(CUPTI.cache_in(&cache).unwrap_err().to_string().contains("only this user"));
    }
}
