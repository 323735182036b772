//! Reads the BPF ring buffer, keeps the traced processes' probes up to date, and turns the records into typed events.

mod actions;
pub mod ahead;
mod budget;
mod collector;
mod context;
mod detacher;
pub mod event;
mod faults;
mod in_flight;
mod kernels;
mod losses;
mod memory;
mod needed;
mod nodes;
mod ownership;
pub(crate) mod preload;
pub(crate) mod python;
mod reader;
mod regions;
mod roster;
pub(crate) mod stacks;
mod subject;
mod tensors;
mod tracee;
mod unseen;

pub use self::{
    budget::Budget,
    collector::Collector,
    event::process::Shed,
    reader::{Batch, Reader, readable},
};
pub(crate) use self::{
    collector::Opened,
    ownership::Ownership,
    subject::{PaceRecord, Subject},
};
pub use crate::target::clock::now_ns;

/// Receives the events. They borrow from the collector, so that none needs an allocation.
pub trait Sink: FnMut(event::Event) {}

impl<F: FnMut(event::Event)> Sink for F {}

/// Sends the notes that a report prints about its own quality.
trait Notes: Sink {
    fn note(&mut self, text: impl Into<String>) {
        self(event::Event::Note(event::Note { text: text.into(), missed_calls: false }));
    }

    /// Sends a note that also marks the run as incomplete, because calls were or may have been missed.
    fn note_missed(&mut self, text: impl Into<String>) {
        self(event::Event::Note(event::Note { text: text.into(), missed_calls: true }));
    }
}

impl<S: Sink> Notes for S {}
