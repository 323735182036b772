//! Finds the libraries of a Python environment, so that they can be probed before a package loads them.

use std::{
    env,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::Process;

/// The files whose names begin with one of `names`, in the folders where packages keep shared libraries.
pub fn libraries(process: &Process, names: &[&str]) -> Vec<PathBuf> {
    let below = |folder: &Path, wanted: &dyn Fn(&[u8]) -> bool| -> Vec<PathBuf> {
        process.list(folder).into_iter().filter(|name| wanted(name.as_bytes())).map(|name| folder.join(name)).collect()
    };
    let mut sites: Vec<_> = env::split_paths(&process.variable("PYTHONPATH").unwrap_or_default()).collect();
    // conda keeps libraries beside the interpreter's own.
    let mut folders: Vec<_> =
        prefixes(process).iter().flat_map(|top| ["lib", "lib64"].map(|lib| top.join(lib))).collect();
    for version in folders.iter().flat_map(|lib| below(lib, &|name| name.starts_with(b"python3"))) {
        sites.extend(["site-packages", "dist-packages"].map(|site| version.join(site)));
    }
    for site in &sites {
        folders.extend(below(&site.join("nvidia"), &|_| true).iter().map(|package| package.join("lib")));
        folders.extend(["torch/lib", "cupy_backends/cuda/api", "cupy/cuda", "cupy/random"].map(|it| site.join(it)));
        folders.extend(below(site, &|name| name.ends_with(b".libs")));
    }
    let is_wanted = |file: &[u8]| names.iter().any(|name| file.starts_with(name.as_bytes()));
    folders.iter().flat_map(|folder| below(folder, &is_wanted)).collect()
}

/// A virtual environment is known by the path under which its interpreter was started, which is a link.
fn prefixes(process: &Process) -> Vec<PathBuf> {
    let started_as = process.first_argument().map(PathBuf::from).and_then(|name| {
        if name.as_os_str().as_bytes().contains(&b'/') {
            return Some(name);
        }
        let path = process.variable("PATH")?;
        env::split_paths(&path).map(|folder| folder.join(&name)).find(|file| process.open_path(file).is_ok())
    });
    let programs = [started_as, process.executable()].into_iter().flatten();
    let mut prefixes: Vec<_> = programs.filter_map(|program| Some(program.parent()?.join(".."))).collect();
    prefixes.extend(process.variable("HOME").map(|home| Path::new(&home).join(".local")));
    prefixes.push(OsStr::new("/usr/local").into());
    prefixes
}
