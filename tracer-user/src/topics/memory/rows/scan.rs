//! What the pointer scans of `--scan` found: the classes of blocks, and what each scan cost and left out.

use std::hash::Hash;

use serde::Serialize;

use crate::{
    model::{self, Recording},
    probes::api::Space,
    report::{number_text, pid},
    target::Pid,
    text,
};

/// What a scan concluded about a block. The variants are ordered from the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    Definite,
    Indirect,
    Possible,
    Reachable,
    /// Not freed. Whether the program can still reach it was not examined.
    Unscanned,
    /// Its free may have been missed.
    Uncertain,
}

impl From<model::Class> for Class {
    fn from(class: model::Class) -> Self {
        match class {
            model::Class::Definite => Self::Definite,
            model::Class::Indirect => Self::Indirect,
            model::Class::Possible => Self::Possible,
            model::Class::Reachable => Self::Reachable,
        }
    }
}

impl Class {
    pub const VERDICTS: [Self; 4] = [Self::Definite, Self::Indirect, Self::Possible, Self::Reachable];

    /// Names the class in valgrind's words, where valgrind has any.
    pub fn words(self) -> &'static str {
        match self {
            Self::Definite => "definitely lost",
            Self::Indirect => "indirectly lost",
            Self::Possible => "possibly lost",
            Self::Reachable => "still reachable",
            Self::Unscanned => "not scanned",
            Self::Uncertain => "uncertain",
        }
    }

    /// Says whether a scan gave it.
    pub fn is_verdict(self) -> bool {
        self <= Self::Reachable
    }

    pub fn is_lost(self) -> bool {
        self < Self::Reachable
    }
}

/// The live blocks of one class in one space, less those that are suppressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct ClassTotal {
    pub space: Space,
    pub class: Class,
    pub bytes: u64,
    pub blocks: u64,
}

impl ClassTotal {
    /// Returns text such as `definitely lost: 32 bytes in 1 block`.
    pub fn text(&self) -> String {
        let (bytes, blocks) = (text::counted(self.bytes, "byte"), text::counted(self.blocks, "block"));
        format!("{}: {bytes} in {blocks}", self.class.words())
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Scan {
    pub pid: Option<Pid>,
    pub at_ns: u64,
    pub pause_ns: u64,
    pub bytes_read: u64,
    pub skipped: Vec<Skipped>,
    /// Why it gave no verdicts.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Skipped {
    pub reason: String,
    pub bytes: u64,
}

impl Scan {
    pub fn skipped_text(&self) -> String {
        let parts = self.skipped.iter().map(|part| format!("{} ({})", text::bytes(part.bytes), part.reason));
        parts.collect::<Vec<_>>().join(", ")
    }

    pub fn text(&self) -> String {
        let skipped =
            if self.skipped.is_empty() { String::new() } else { format!(" Skipped: {}.", self.skipped_text()) };
        let failure = self.failure.as_ref().map(|why| format!(" It gave no verdicts: {}.", why.trim_end_matches('.')));
        format!(
            "The scan at {} paused pid {} for {} and read {}.{}{skipped}",
            text::duration(self.at_ns),
            number_text(self.pid),
            text::duration(self.pause_ns),
            text::bytes(self.bytes_read),
            failure.unwrap_or_default(),
        )
    }
}

pub(crate) fn scans(recording: &Recording) -> Vec<Scan> {
    let scans = recording.meta.scans.values().map(|scan| Scan {
        pid: pid(recording, scan.process),
        at_ns: scan.at_ns,
        pause_ns: scan.pause_ns,
        bytes_read: scan.bytes_read,
        skipped: scan.skipped.iter().map(|(reason, bytes)| Skipped { reason: reason.clone(), bytes: *bytes }).collect(),
        failure: scan.failure.clone(),
    });
    scans.collect()
}
