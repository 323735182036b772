//! Bundles what is needed to unwind a stack or to name a kernel.

use super::{Sink, tracee::Tracee};
use crate::{
    probes::Tracer,
    symbols::{Module, Symbolizer},
};

pub struct Context<'a, S> {
    /// The process that the stack or the kernel belongs to.
    pub tracee: &'a mut Tracee,
    pub tracer: &'a mut Tracer,
    pub symbolizer: &'a mut Symbolizer,
    pub sink: &'a mut S,
}

impl<S: Sink> Context<'_, S> {
    pub fn module_at(&mut self, address: u64) -> Option<Module> {
        self.tracee.module_at(address, self.tracer, self.sink)
    }
}
