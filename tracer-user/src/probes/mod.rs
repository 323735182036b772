//! Chooses the functions and instructions to probe, and loads and attaches the BPF programs.

pub mod api;
mod calibrate;
pub(crate) mod copied;
mod cost;
mod coverage;
mod exits;
mod functions;
mod hazards;
pub(crate) mod holder;
pub mod kernel;
mod layers;
mod links;
mod maps;
mod multi;
mod optional;
mod plan;
mod programs;
mod returns;
mod sites;
mod threads;
mod tracer;

pub use self::{
    calibrate::{CALIBRATION, calibrate},
    cost::ProbeCost,
    coverage::Coverage,
    hazards::Hazard,
    kernel::Kernel,
    layers::Layers,
    links::Links,
    maps::Maps,
    optional::Optional,
    plan::ProbePlan,
    programs::{LinkKind, LinkPolicy, Point, Program, Programs},
    sites::{Placement, Site, SitePolicy, choose_offsets},
    tracer::{DEFAULT_BUFFER_BYTES, Options, Ring, StackPolicy, Tracer},
};
pub use crate::arch::Obstacle;
pub use crate::deprecated::probes::*;
