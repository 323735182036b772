//! The options that only some formats take.

use clap::{
    ValueEnum,
    builder::{PossibleValuesParser, TypedValueParser},
};

use super::Format;
use crate::{probes::api::Space, report::Measure};

/// What to export, for the formats that have a choice.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Choice {
    #[arg(long, value_name = "NAME", help = Flag::Function.help("Only this function, such as cudaMalloc"))]
    pub function: Option<String>,
    #[arg(long, value_enum, help = Flag::Measure.help("What a stack's width stands for") + " [default: outstanding]")]
    pub measure: Option<Measure>,
    #[arg(long, value_parser = spaces(), help = Flag::Space.help("Only this kind of memory"))]
    pub space: Option<Space>,
}

fn spaces() -> impl TypedValueParser<Value = Space> {
    PossibleValuesParser::new(Space::WITH_TENSORS.map(Space::name))
        .try_map(|name| Space::WITH_TENSORS.into_iter().find(|space| space.name() == name).ok_or("no such space"))
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flag {
    Function,
    Measure,
    Space,
}

impl Flag {
    pub fn name(self) -> &'static str {
        match self {
            Self::Function => "--function",
            Self::Measure => "--measure",
            Self::Space => "--space",
        }
    }

    /// The names of the formats that take it.
    pub fn formats(self) -> Vec<String> {
        let takers = Format::value_variants().iter().filter(|format| format.row().flags.contains(&self));
        takers.filter_map(|format| Some(format.to_possible_value()?.get_name().into())).collect()
    }

    fn help(self, text: &str) -> String {
        format!("{text} ({})", self.formats().join(", "))
    }
}

impl Choice {
    pub(super) fn flags(&self) -> impl Iterator<Item = Flag> {
        let given = [
            self.function.as_ref().map(|_| Flag::Function),
            self.measure.map(|_| Flag::Measure),
            self.space.map(|_| Flag::Space),
        ];
        given.into_iter().flatten()
    }
}
