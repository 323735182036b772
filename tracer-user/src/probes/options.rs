//! The settings that decide which probes are attached, and what they record.

use super::{LinkPolicy, SitePolicy, api::Layer};

pub const DEFAULT_BUFFER_BYTES: u32 = 16 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum StackPolicy {
    /// Allocations
    #[default]
    Alloc,
    /// Every call
    All,
    /// No call
    None,
}

/// The size of the tables of unwind rules and of sent stacks. Both are caches, so one that is too small only costs time.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum TableSize {
    #[default]
    Full,
    /// An eighth of that, for one process that has no framework.
    Small,
}

impl TableSize {
    pub(crate) fn of(self, full: u32) -> u32 {
        match self {
            Self::Full => full,
            Self::Small => full / 8,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The size of the ring buffer. It must be a power of two, and at least a page.
    pub buffer_bytes: u32,
    pub stacks: StackPolicy,
    /// Add Python frames to stacks, where there is an interpreter.
    pub python: bool,
    pub entry_only: bool,
    pub layers: Layers,
    /// Put no probes on the functions that launch or name kernels.
    pub no_launches: bool,
    /// Use return probes even in a program that can switch stacks or cancel threads.
    pub keep_return_probes: bool,
    /// Optional work is shed to keep each thread under this percentage.
    pub max_overhead: Option<f64>,
    /// Trace the descendants of the chosen processes too.
    pub children: bool,
    /// Trace the heap and anonymous mappings.
    pub host: bool,
    /// Trace `memcpy` and `memmove`, and record those of at least this many bytes.
    pub host_copies: Option<u64>,
    pub sites: SitePolicy,
    pub links: LinkPolicy,
}

impl Options {
    pub fn traces_host(&self) -> bool {
        self.host || self.host_copies.is_some()
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            buffer_bytes: DEFAULT_BUFFER_BYTES,
            stacks: StackPolicy::default(),
            python: true,
            entry_only: false,
            layers: Layers::All,
            no_launches: false,
            keep_return_probes: false,
            max_overhead: None,
            children: true,
            host: false,
            host_copies: None,
            sites: SitePolicy::default(),
            links: LinkPolicy::default(),
        }
    }
}

// A call to the CUDA runtime traps a second time in the driver. `--layers` avoids that by leaving one of them unprobed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layers {
    #[default]
    All,
    /// Misses direct use of the driver, as by cuBLAS, cuDNN and NCCL
    Runtime,
    /// Sees all the work, under the driver's names
    Driver,
}

impl Layers {
    pub fn includes(self, layer: Layer) -> bool {
        !matches!((self, layer), (Self::Runtime, Layer::Driver) | (Self::Driver, Layer::Runtime))
    }

    /// A sentence for the report on what this choice leaves out.
    pub fn caveat(self) -> Option<&'static str> {
        match self {
            Self::All => None,
            Self::Runtime => Some(
                "Only the runtime was probed (--layers). Direct calls to the driver are in no figure, and a block \
                 that one of them freed shows as a leak.",
            ),
            Self::Driver => Some(
                "Only the driver was probed (--layers). Runtime calls show as the driver calls that they made, and \
                 kernels have names only where the driver was asked for them.",
            ),
        }
    }
}
