//! arm64. Its decoder needs nothing of the processor, so the tests of every build cover it.

mod code;
#[cfg(target_arch = "aarch64")]
mod conventions;
mod fields;
mod instruction;
mod kernel;
#[cfg(target_arch = "aarch64")]
mod registers;
#[cfg(test)]
mod tests;
mod values;

#[cfg(target_arch = "aarch64")]
pub(crate) use self::{conventions::assembly, registers::Stopped};

pub struct Aarch64;
