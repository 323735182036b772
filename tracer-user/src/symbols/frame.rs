//! Stacks and frames as they are saved and shown.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The module of a [`Location`] that is a line of Python. Its offset is 0, and it has one frame.
pub const PYTHON_MODULE: &str = "[python]";

/// A place in the code that stacks pass through.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    /// The file's path as the target knows it; `None` for code outside any file.
    pub module: Option<Arc<str>>,
    /// An address within the calling instruction, as `addr2line` takes it. Without a module, the address in memory.
    pub offset: u64,
    /// Inlined functions first, then the function that holds them. Empty if nothing has a name here.
    pub frames: Vec<Frame>,
    /// For a line of Python, the package that it was installed with, if that lies outside `site-packages`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub package: Option<String>,
}

impl Location {
    /// The last part of the module's path.
    pub fn module_name(&self) -> Option<&str> {
        self.module.as_deref().and_then(|path| path.rsplit('/').next())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// The demangled name.
    pub function: Option<String>,
    /// The function's symbol, where that is mangled. Suppressions match on it.
    pub symbol: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LocationId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StackId(pub u32);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stack {
    /// The innermost comes first, which is the caller of the CUDA function.
    pub locations: Vec<LocationId>,
    /// Why the stack is truncated, or `None` if it is whole.
    pub cut: Option<Cut>,
}

/// Why a stack ends before its thread's first function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cut {
    DepthLimit,
    UnknownCode,
    NoUnwindInfo,
    UnsupportedRule,
    Unreadable,
    CopyBudget,
    Lost,
    TooManyStacks,
}

impl Cut {
    /// Completes "the stack ends here because ...".
    pub fn reason(self) -> &'static str {
        match self {
            Self::DepthLimit => "it is deeper than 256 frames",
            Self::UnknownCode => "the code is in no file that gputrace could open, as with generated code",
            Self::NoUnwindInfo => "the code has no unwind information",
            Self::UnsupportedRule => "its unwind information has a form that gputrace does not follow",
            Self::Unreadable => "the rest of the stack could not be read",
            Self::CopyBudget => "new stacks came faster than they could be learned",
            Self::Lost => "the event buffer was full",
            Self::TooManyStacks => "the run has more distinct stacks than gputrace keeps",
        }
    }
}
