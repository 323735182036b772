//! Merges several recordings into one, or narrows one with a filter.

mod filter;
mod merge;
mod recount;
#[cfg(test)]
mod tests;
mod timeline;

pub use self::{
    filter::{Filter, FilterError},
    merge::MergeError,
};
