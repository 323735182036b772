//! `--layers`: a runtime call traps a second time in the driver, unless one layer goes without probes.

use super::api::Layer;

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

    /// What the reader of the report must know.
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
