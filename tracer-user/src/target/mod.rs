mod ids;

pub use ids::{Pid, ProcessId};
