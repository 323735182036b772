//! The descriptor of a traced library: all that the other stages need to know about it.

use std::fmt;

use gputrace_ebpf::plan::{family, returns};

use super::{
    Layer,
    table::{Function, Table},
};

pub(crate) struct Library {
    /// The layer that its calls are reported under. A capture saves this, and not the library.
    pub layer: Layer,
    /// How the names of its files begin.
    pub files: &'static [&'static str],
    /// How the names of the files in a Python environment begin that have its functions. They are probed before the
    /// process loads them.
    pub in_packages: &'static [&'static str],
    /// How its symbols begin, so that a search can pass over other symbols quickly. Without a prefix, they are looked
    /// for only under `--host` and `--host-copies`.
    pub prefixes: &'static [&'static [u8]],
    pub linkage: Linkage,
    /// A bit of [`family`]. A call that is made inside an open call of the same family is marked as nested.
    pub(super) family: u8,
    /// Whether all its functions count as queuing their work, whatever their rows say.
    pub(super) always_queues: bool,
    /// How a function fails whose result is read: [`returns::POINTER`] or [`returns::HANDLE`].
    pub(super) results: u8,
    pub(super) errors: Errors,
    pub(super) functions: fn(&mut Table),
    /// The name under which the calls of a function are reported.
    pub(super) documented_name: fn(&Function) -> &'static str,
}

/// Which definitions of a library's symbols get probes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Linkage {
    /// All do, since the library can be linked statically.
    Any,
    /// Those that any file exports.
    Exported,
    /// Those that the library's own files export.
    OwnFiles,
}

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

impl fmt::Debug for Library {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_tuple("Library").field(&self.files).finish()
    }
}
