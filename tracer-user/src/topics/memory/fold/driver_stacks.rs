//! Recognises the stacks of calls that NVIDIA's driver made itself, as when it allocates its own records.

use rustc_hash::FxHashSet;

use crate::{
    probes::api::cuda,
    symbols::{Location, LocationId, Stack, StackId},
};

/// A location's module is known before any stack uses it, so the answer never waits for names.
#[derive(Default)]
pub struct DriverStacks {
    locations: FxHashSet<LocationId>,
    stacks: FxHashSet<StackId>,
}

impl DriverStacks {
    pub fn location(&mut self, id: LocationId, location: &Location) {
        if location.module_name().is_some_and(|name| cuda::DRIVER.has_file(name)) {
            self.locations.insert(id);
        }
    }

    /// Only the innermost frame decides, since a callback of the program's has the driver further out.
    pub fn stack(&mut self, id: StackId, stack: &Stack) {
        if stack.locations.first().is_some_and(|caller| self.locations.contains(caller)) {
            self.stacks.insert(id);
        }
    }

    pub fn contains(&self, stack: Option<StackId>) -> bool {
        stack.is_some_and(|stack| self.stacks.contains(&stack))
    }
}
