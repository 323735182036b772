//! gputrace as a library. Data goes one way through the modules, in this order, and none imports a later one:
//!
//! ```text
//! arch, mutex, sys, text, glossary, progress, target, symbols, probes, samplers, collect, model, scan, dump, profiler,
//! capture, report, export, tui, serve, session, node, selftest, cli
//! ```
//!
//! `topics` has a folder for each subject, such as calls or memory, and spans two stages. A topic's `saved` and `fold`
//! files belong to `model`, and its other files to `report`. `deprecated` only re-exports, and belongs to no stage.
//!
//! Files do not import each other in a cycle, except that a module may use what its own ancestors define.
//! `tests/imports.rs` checks both rules.

#![deny(unsafe_code)]

mod arch;
pub mod capture;
pub mod cli;
pub mod collect;
mod deprecated;
mod dump;
pub mod export;
#[cfg(test)]
mod fuzz;
pub mod glossary;
pub mod model;
mod mutex;
mod node;
pub mod probes;
mod profiler;
pub mod progress;
pub mod report;
pub mod samplers;
pub mod scan;
mod selftest;
pub mod serve;
pub mod session;
pub mod symbols;
#[allow(unsafe_code)]
mod sys;
pub mod target;
pub mod text;
mod topics;
pub mod tui;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
