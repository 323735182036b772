//! Tells the files of installed packages from the user's own, wherever the packages were installed.
//!
//! An installer lists every file that it puts into a folder in that folder's `*.dist-info/RECORD`
//! (<https://packaging.python.org/en/latest/specifications/recording-installed-packages/>). An editable install lists
//! only the hook that points to its source, so that source stays the user's.

use std::{
    ffi::OsStr,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::target::Process;

/// How much of one `RECORD` is read. PyTorch's has under 2 MB.
const MAX_RECORD_BYTES: u64 = 16 << 20;
/// The most folders that are remembered. A program that generates code has no end of them.
const MAX_FOLDERS: usize = 100_000;

#[derive(Default)]
pub struct Packages {
    /// For each folder that has been looked at, the names directly inside it that were installed there.
    installed: FxHashMap<PathBuf, FxHashSet<String>>,
}

impl Packages {
    /// Returns the top-level package or module that a file belongs to, if it was installed.
    pub fn of(&mut self, process: &Process, file: &str) -> Option<String> {
        if self.installed.len() > MAX_FOLDERS {
            self.installed.clear();
        }
        // Generated code has a name such as `<string>`, and the report knows the usual folders by their names.
        if file.starts_with('<') || file.contains("/site-packages/") || file.contains("/dist-packages/") {
            return None;
        }
        Path::new(file).ancestors().find_map(|path| {
            let (folder, name) = (path.parent()?, path.file_name()?.to_str()?);
            let installed = self.installed.entry(folder.into()).or_insert_with(|| installed_in(process, folder));
            installed.contains(name).then(|| name.trim_end_matches(".py").into())
        })
    }
}

fn installed_in(process: &Process, folder: &Path) -> FxHashSet<String> {
    let mut names = FxHashSet::default();
    let is_record = |name: &Path| name.extension() == Some(OsStr::new("dist-info"));
    for name in process.list(folder).into_iter().filter(|name| is_record(Path::new(name))) {
        let Ok(record) = process.open_path(&folder.join(name).join("RECORD")) else { continue };
        for line in BufReader::new(record.take(MAX_RECORD_BYTES)).lines().map_while(Result::ok) {
            let top = line.trim_start_matches('"').split(['/', ',']).next().unwrap_or_default();
            if !names.contains(top) {
                names.insert(top.to_owned());
            }
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_what_a_record_lists_is_installed() {
        let dir = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            fs::create_dir_all(dir.path().join(path).parent().unwrap()).unwrap();
            fs::write(dir.path().join(path), text).unwrap();
        };
        write("PyYAML-6.0.dist-info/RECORD", "yaml/__init__.py,sha256=x,1\r\nsix.py,,\r\n");
        write("mine-1.0.dist-info/RECORD", "__editable__.mine-1.0.pth,,\n");
        write("old.egg-info/top_level.txt", "old\n");
        let (process, mut packages) = (Process::myself().unwrap(), Packages::default());
        let mut package = |file: &str| packages.of(&process, dir.path().join(file).to_str().unwrap());
        assert_eq!(package("yaml/inner/reader.py").as_deref(), Some("yaml"));
        assert_eq!(package("six.py").as_deref(), Some("six"));
        assert_eq!([package("train.py"), package("mine/model.py"), package("old/model.py")], [None, None, None]);
    }
}
