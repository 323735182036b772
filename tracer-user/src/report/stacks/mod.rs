//! Call stacks with their names resolved, and what is concluded from their frames.

pub mod cache;
pub mod folding;
pub mod frame;
pub mod owner;
pub mod place;
pub mod pools;
pub mod stack;
