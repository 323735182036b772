//! Chooses the functions and instructions to probe, and loads and attaches the BPF programs.

pub mod api;
mod calibrate;
pub(crate) mod copied;
mod coverage;
mod exits;
mod functions;
mod group;
mod hazards;
pub(crate) mod holder;
pub mod kernel;
mod links;
mod maps;
mod multi;
mod object;
mod optional;
mod options;
mod pace;
mod plan;
mod programs;
mod returns;
mod shortcomings;
mod sites;
pub(crate) mod support;
mod threads;
mod tracer;
pub(crate) mod turns;
mod unreachable;
pub(crate) mod urgency;
mod window;

pub use self::{
    calibrate::{CALIBRATION, ProbeCost, calibrate},
    coverage::Coverage,
    hazards::Hazard,
    kernel::Kernel,
    links::Links,
    maps::Maps,
    optional::Optional,
    options::{DEFAULT_BUFFER_BYTES, Layers, Options, StackPolicy},
    plan::ProbePlan,
    programs::{LinkKind, LinkPolicy, Point, Program, Programs},
    sites::{Placement, Site, SitePolicy, choose_offsets},
    tracer::{Ring, Tracer},
};
pub(crate) use self::{
    options::TableSize,
    pace::Pace,
    threads::Threads,
    window::{Gates, Window},
};
pub use crate::arch::Obstacle;
pub use crate::deprecated::probes::*;
