//! Recognises CPython in a file, and reads its code objects.

mod build;
mod code;
mod evaluator;
mod layouts;
mod lines;
pub(crate) mod sources;
pub(crate) mod threads;

pub use self::{
    build::{Build, Unsupported},
    code::Code,
    layouts::{LAYOUTS, layouts},
};
