//! Looks users up through the C library, which also knows those of LDAP and the like, and switches to one.

use std::{
    ffi::{CStr, OsStr, OsString},
    io,
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
    ptr,
};

use super::check;

const MAX_GROUPS: usize = 4096;
/// Room for the strings of one entry in the user database.
const MAX_ENTRY_BYTES: usize = 1 << 20;

pub fn home(uid: u32) -> Option<OsString> {
    let (mut entry, mut strings, mut found) = (MaybeUninit::uninit(), vec![0; MAX_ENTRY_BYTES], ptr::null_mut());
    // SAFETY: the length is that of `strings`. `found` is null, or points to `entry` after the call has filled it with
    // pointers to terminated strings in `strings`.
    unsafe {
        libc::getpwuid_r(uid, entry.as_mut_ptr(), strings.as_mut_ptr(), strings.len(), &raw mut found);
        Some(OsStr::from_bytes(CStr::from_ptr(found.as_ref()?.pw_dir).to_bytes()).into())
    }
}

/// The groups of a user, whose primary group is `gid`.
pub fn groups(name: &CStr, gid: u32) -> Vec<u32> {
    let (mut groups, mut count) = (vec![gid; MAX_GROUPS], MAX_GROUPS as libc::c_int);
    // SAFETY: the name is terminated, and `count` is the room in `groups`.
    unsafe { libc::getgrouplist(name.as_ptr(), gid, groups.as_mut_ptr(), &mut count) };
    groups.truncate(count.max(1) as usize);
    groups
}

/// Gives the whole process a user's groups and ids, for good.
pub fn switch_to(name: &CStr, uid: u32, gid: u32) -> io::Result<()> {
    // SAFETY: the name is terminated, and the other arguments are numbers.
    unsafe {
        check(libc::initgroups(name.as_ptr(), gid))?;
        check(libc::setgid(gid))?;
        check(libc::setuid(uid)).map(drop)
    }
}
