//! Streams, events, modules and other handles that were created and not destroyed.

pub mod findings;
pub mod rows;
pub(crate) mod tables;
pub mod fold;
pub mod saved;
