//! Recordings made from recordings: several merged into one, or one narrowed by a filter.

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
