//! Reads a process's files in `/proc`. Names and paths there need not be UTF-8, and `procfs` fails on one that is not.

use std::io::Read;

use procfs::{FromRead, ProcResult, process::Process};

pub fn bytes(process: &Process, name: &str, limit: u64) -> ProcResult<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    process.open_relative(name)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn parse<T: FromRead>(process: &Process, name: &str) -> ProcResult<T> {
    T::from_read(String::from_utf8_lossy(&bytes(process, name, u64::MAX)?).as_bytes())
}

/// The value in a line such as `Name: value`, as `status` and `fdinfo` have them.
pub(crate) fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}

/// Returns `false` only if the process's status says that none of its memory is in swap.
pub fn may_have_swapped_memory(process: &procfs::process::Process) -> bool {
    parse::<procfs::process::Status>(process, "status").map_or(true, |status| status.vmswap != Some(0))
}

#[cfg(test)]
mod tests {
    use crate::target::{Pid, Process};

    /// The kernel cuts a name to 15 bytes, even in the middle of a character.
    #[test]
    fn a_name_need_not_be_utf_8() {
        let opened = std::thread::spawn(|| {
            rustix::thread::set_name(c"abcdefghijklmn\u{e9}").unwrap();
            Process::open(Pid(rustix::thread::gettid().as_raw_nonzero().get() as u32))
        });
        assert_eq!(opened.join().unwrap().unwrap().pid(), Pid(std::process::id()));
    }
}
