//! Streams, events, modules and other handles that were created and not destroyed.
