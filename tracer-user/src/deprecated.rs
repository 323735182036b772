//! The names under which earlier releases exported items that have since been renamed.
//!
//! Each module here is re-exported whole by the public module of the same name.

pub mod event {
    // An alias would break `use Happening::*`.
    #[deprecated = "use `RegionEvent`"]
    pub use crate::collect::event::RegionEvent as Happening;
}

pub mod model {
    #[deprecated = "use `OutOfMemoryEvent`"]
    pub type Shortage = crate::model::OutOfMemoryEvent;
}

pub mod probes {
    #[deprecated = "use `ProbePlan`"]
    pub type Survey = crate::probes::ProbePlan;
}

pub mod scan {
    #[deprecated = "use `PtraceController`"]
    pub type Warden = crate::scan::PtraceController;
}

pub mod symbols {
    #[deprecated = "use `Symbolizer`"]
    pub type Namer = crate::symbols::Symbolizer;
}

pub mod target {
    use crate::target::{Process, ThreadRegisters};

    #[deprecated = "use `ThreadRegisters`"]
    pub type Glimpse = ThreadRegisters;

    impl Process {
        #[deprecated = "use `registers_if_asleep`"]
        pub fn glimpse_asleep(&self, thread: u32) -> Option<ThreadRegisters> {
            self.registers_if_asleep(thread)
        }
    }
}
