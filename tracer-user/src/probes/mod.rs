pub mod api;
mod cost;

pub use cost::ProbeCost;
