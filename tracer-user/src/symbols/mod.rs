mod frame;

pub use frame::{Cut, Frame, Location, LocationId, Stack, StackId};
