//! Calls of traced functions: their counts, latencies, errors and stacks.
