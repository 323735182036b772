//! The processors that gputrace runs on.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A processor. It is written as `uname -m` writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Arch {
    X86_64,
    Aarch64,
}

impl Arch {
    /// The one that this program was compiled for.
    pub const THIS: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    /// Its name in Debian and in Go.
    pub fn debian(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
        }
    }

    /// The name under which this machine has a tool of GCC or binutils for that processor.
    pub fn tool(self, name: &str) -> String {
        if self == Self::THIS { name.into() } else { format!("{self}-linux-gnu-{name}") }
    }
}

impl Display for Arch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        })
    }
}

impl FromStr for Arch {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        [Self::X86_64, Self::Aarch64].into_iter().find(|arch| arch.to_string() == name).ok_or("give x86_64 or aarch64")
    }
}

/// The text of a file in `pins/`, or on arm64 of its namesake in `pins/aarch64/`.
macro_rules! pins {
    ($name:literal) => {
        match $crate::Arch::THIS {
            $crate::Arch::X86_64 => include_str!(concat!("../pins/", $name, ".txt")),
            $crate::Arch::Aarch64 => include_str!(concat!("../pins/aarch64/", $name, ".txt")),
        }
    };
}
pub(crate) use pins;
