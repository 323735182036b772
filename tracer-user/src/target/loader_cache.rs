//! Reads `/etc/ld.so.cache`. The format is that of `sysdeps/generic/dl-cache.h` in glibc.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::PathBuf};

use crate::arch::{Arch, Native};

/// Before glibc 2.32, a table in an older format comes first.
const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
const OLD_HEADER_BYTES: usize = 16;
const OLD_ENTRY_BYTES: usize = 12;
const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_BYTES: usize = 48;
const ENTRY_BYTES: usize = 24;

/// The paths of this processor's libraries of a name, in the order in which the loader tries them. That is the order of
/// the entries, and not of their strings, which `ldconfig` sorts to save room.
pub fn paths(cache: &[u8], name: &str) -> Vec<PathBuf> {
    let Some(table) = table(cache) else { return Vec::new() };
    let string =
        |offset: u32| std::ffi::CStr::from_bytes_until_nul(table.get(offset as usize..)?).ok().map(|it| it.to_bytes());
    let entries = table.get(HEADER_BYTES..).unwrap_or_default().chunks_exact(ENTRY_BYTES);
    let path = |entry: &[u8]| {
        let is_wanted = word(entry, 0)? == Native::LOADER_CACHE_FLAGS && string(word(entry, 4)?)? == name.as_bytes();
        Some(OsStr::from_bytes(string(word(entry, 8).filter(|_| is_wanted)?)?).into())
    };
    entries.take(word(table, MAGIC.len()).unwrap_or(0) as usize).filter_map(path).collect()
}

/// The table in the current format, from whose start the offsets of strings count.
fn table(cache: &[u8]) -> Option<&[u8]> {
    let start = match cache.starts_with(OLD_MAGIC) {
        true => (OLD_HEADER_BYTES + word(cache, OLD_HEADER_BYTES - 4)? as usize * OLD_ENTRY_BYTES).next_multiple_of(8),
        false => 0,
    };
    cache.get(start..).filter(|table| table.starts_with(MAGIC))
}

fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

#[cfg(test)]
mod tests {
    use std::{fs, process::Command};

    use proptest::prelude::*;

    use super::*;

    const NAME: &str = "libcuda.so.1";
    const PROCESSOR: &str = if cfg!(target_arch = "aarch64") { "AArch64" } else { "x86-64" };

    fn run(command: &mut Command) -> String {
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// A compatibility container has two drivers, and the order of its configuration decides.
    #[test]
    fn the_order_is_the_one_that_ldconfig_lists() {
        let dir = tempfile::tempdir().unwrap();
        let folders = ["compat", "driver"].map(|name| dir.path().join(name));
        for folder in &folders {
            fs::create_dir(folder).unwrap();
            let soname = format!("-Wl,-soname,{NAME}");
            run(Command::new("cc").args(["-shared", &soname, "-xc", "/dev/null", "-o"]).arg(folder.join(NAME)));
        }
        let (config, cache) = (dir.path().join("conf"), dir.path().join("cache"));
        for (format, [first, second]) in [("new", [0, 1]), ("new", [1, 0]), ("compat", [0, 1]), ("compat", [1, 0])] {
            fs::write(&config, format!("{}\n{}\n", folders[first].display(), folders[second].display())).unwrap();
            run(Command::new("/sbin/ldconfig")
                .args(["-X", "-i", "-c", format, "-f"])
                .arg(&config)
                .arg("-C")
                .arg(&cache));
            let listing = run(Command::new("/sbin/ldconfig").args(["-p", "-C"]).arg(&cache));
            let listed = listing.lines().filter(|line| line.starts_with(&format!("\t{NAME} (libc6,{PROCESSOR}")));
            let listed: Vec<_> = listed.map(|line| PathBuf::from(line.rsplit(' ').next().unwrap())).collect();
            assert_eq!(listed[0], folders[first].join(NAME));
            assert_eq!(paths(&fs::read(&cache).unwrap(), NAME), listed, "{format}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_cache_that_is_cut_short_gives_no_other_paths(length in 0.0..1.0f64) {
            let cache = fs::read("/etc/ld.so.cache").unwrap();
            let whole = paths(&cache, "libc.so.6");
            prop_assert!(!whole.is_empty());
            let cut = paths(&cache[..(length * cache.len() as f64) as usize], "libc.so.6");
            prop_assert!(cut.iter().all(|path| whole.contains(path)));
        }
    }
}
