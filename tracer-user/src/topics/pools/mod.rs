//! Stream-ordered pools, and virtual and shared memory.
