//! How a table is described. Text, CSV, HTML, the UI and `explain` all render the same description.
//!
//! The descriptions themselves are in `topics/*/tables.rs`, and `topics::TABLES` lists them.

mod about;
mod cell;
pub mod column;
mod detail;
mod list;
mod sheet;
mod table;

pub use self::{
    about::{About, Layout, Medium, Presence, Tab},
    cell::{Cell, Tone, Unit, Value},
    column::Heading,
    detail::{Detail, Trace},
    list::{List, Part},
    sheet::{Sheet, histogram_text, inert, members, stack_text},
    table::{AnyTable, Csv, Derived, Table, identity_of, stack_identity},
};
