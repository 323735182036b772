//! Streams, events, modules and other handles that were created and not destroyed.

pub mod findings;
pub mod fold;
pub mod rows;
pub mod saved;
pub(crate) mod tables;
