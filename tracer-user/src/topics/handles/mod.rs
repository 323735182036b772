//! Streams, events, modules and other handles that were created and not destroyed.

pub mod fold;
pub mod saved;
