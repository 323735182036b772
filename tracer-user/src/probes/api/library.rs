//! The descriptor of a traced library: all that the other stages need to know about it.

use gputrace_ebpf::plan::{family, returns};

use super::{
    Layer,
    table::{Function, Table},
};

#[derive(Debug)]
pub(crate) struct Library {
    /// The layer that its calls are reported under. A capture saves this, and not the library.
    pub layer: Layer,
    /// The prefixes of its file names.
    pub files: &'static [&'static str],
    /// The prefixes of the files in Python packages that contain its functions. These are probed before the process
    /// loads them.
    pub in_packages: &'static [&'static str],
    /// The prefixes of its symbols, which let a search skip other symbols quickly. If there are none, its symbols are
    /// looked for only under `--host` and `--host-copies`.
    pub prefixes: &'static [&'static [u8]],
    pub linkage: Linkage,
    /// A bit of [`family`]. A call that is made inside an open call of the same family is marked as nested.
    pub(super) family: u8,
    /// Whether all its functions count as queuing their work, whatever their rows say.
    pub(super) always_queues: bool,
    /// How its functions report failure if they return a pointer or a handle: [`returns::POINTER`] or
    /// [`returns::HANDLE`].
    pub(super) results: u8,
    pub(super) errors: Errors,
    pub(super) functions: fn(&mut Table),
    /// The name under which the calls of a function are reported.
    pub(super) documented_name: fn(&Function) -> &'static str,
}

/// Which definitions of a library's symbols get probes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Linkage {
    /// Every definition does, since the library can be linked statically.
    Any,
    /// Only exported definitions do, in any file.
    Exported,
    /// Only the definitions that the library's own files export do.
    OwnFiles,
}

#[derive(Debug)]
pub(super) struct Errors {
    /// What all the names begin with.
    pub prefix: &'static str,
    /// Entries such as `2:OUT_OF_MEMORY`, separated by spaces.
    pub names: &'static str,
    /// The codes that healthy programs get too, from any function.
    pub expected: &'static [i32],
}

impl Library {
    /// The values that a descriptor takes for the fields that it leaves out.
    pub(super) const DEFAULT: Self = Self {
        layer: Layer::Host,
        files: &[],
        in_packages: &[],
        prefixes: &[],
        linkage: Linkage::Any,
        family: family::CUDA,
        always_queues: false,
        results: returns::POINTER,
        errors: Errors { prefix: "", names: "", expected: &[] },
        functions: |_| {},
        documented_name: |function| function.symbol,
    };

    /// Whether a file name or a soname is that of one of its files.
    pub fn has_file(&self, name: impl AsRef<[u8]>) -> bool {
        self.files.iter().any(|prefix| name.as_ref().starts_with(prefix.as_bytes()))
    }

    /// Whether its functions get probes in a file with this soname.
    pub fn is_probed_in(&self, soname: Option<&[u8]>) -> bool {
        self.linkage != Linkage::OwnFiles || soname.is_some_and(|name| self.has_file(name))
    }

    pub(super) fn error_name(&self, code: i32) -> Option<String> {
        if self.results == returns::HANDLE && code == returns::NO_CODE {
            return Some("NULL".into());
        }
        let (Errors { prefix, names, .. }, wanted) = (&self.errors, format!("{code}:"));
        names.split_whitespace().find_map(|entry| entry.strip_prefix(&wanted)).map(|name| format!("{prefix}{name}"))
    }
}
