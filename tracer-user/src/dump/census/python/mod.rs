//! Reads CPython's objects. The offsets that are written as numbers here are the same in every version that has them.

pub mod layouts;
pub mod objects;
pub mod roots;
pub mod threads;
pub mod types;
