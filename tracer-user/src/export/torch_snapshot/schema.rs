//! The members of `torch.cuda.memory._snapshot()` that PyTorch's viewers read.
//!
//! Sizes and addresses are signed. A `u64` of 2 GiB or more is pickled in nine bytes, which the browser viewer reads as
//! a `BigInt` and then cannot add to its other numbers.

use std::rc::Rc;

use serde::Serialize;

#[derive(Serialize)]
pub struct Snapshot {
    /// The browser viewer shows these as they are, under "Allocator Settings".
    pub allocator_settings: Settings,
    pub segments: Vec<Segment>,
    /// Indexed by CUDA ordinal.
    pub device_traces: Vec<Vec<Event>>,
}

#[derive(Serialize)]
pub struct Settings {
    pub gputrace: Vec<String>,
}

#[derive(Serialize)]
pub struct Segment {
    pub device: u32,
    pub address: i64,
    pub total_size: i64,
    pub allocated_size: i64,
    pub active_size: i64,
    pub requested_size: i64,
    pub stream: u32,
    pub segment_type: &'static str,
    pub blocks: Vec<Block>,
}

#[derive(Serialize)]
pub struct Block {
    pub address: i64,
    pub size: i64,
    pub requested_size: i64,
    pub state: &'static str,
    pub frames: Frames,
}

#[derive(Serialize)]
pub struct Event {
    pub action: &'static str,
    pub addr: i64,
    pub size: i64,
    pub stream: u32,
    /// Microseconds since the Unix epoch.
    pub time_us: i64,
    pub frames: Frames,
    /// The browser viewer shows this beside the block's stack.
    pub user_metadata: &'static str,
}

/// A stack, innermost frame first.
pub type Frames = Rc<[Frame]>;

#[derive(Serialize)]
pub struct Frame {
    pub filename: String,
    pub line: u32,
    pub name: String,
}
