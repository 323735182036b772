//! Reads the target's files: unwind rules, names, source lines and kernel names.

mod address_space;
mod debug;
mod demangle;
pub(crate) mod device_code;
mod elf;
mod frame;
pub(crate) mod jit;
mod names;
pub(crate) mod outside;
pub mod python;
mod rules;
mod symbolizer;

#[cfg(test)]
pub(crate) use self::names::Names;
pub(crate) use self::rules::signal_rule;
pub use self::{
    address_space::{AddressSpace, Module},
    demangle::demangle,
    device_code::{Architecture, Code, Image, Resources},
    elf::{Elf, ElfCache, FileId, Symbol},
    frame::{Cut, Frame, Location, LocationId, PYTHON_MODULE, Stack, StackId},
    rules::{function_at, rule_at},
    symbolizer::{Answer, KernelId, Question, Symbolizer},
};
pub use crate::deprecated::symbols::*;
