//! A column's heading, with a constructor for each unit. Each takes the heading's text and its priority.

use super::{Medium, Unit};
use crate::{glossary, report::Report};

/// The priority of the one column that names a row. It is never dropped, and takes the width that is left.
pub const NAME: u8 = 0;
/// A summary drops the columns whose priority is a higher number than this.
pub const IN_SUMMARY: u8 = 8;

#[derive(Clone, Copy)]
pub struct Heading {
    pub text: &'static str,
    pub unit: Unit,
    /// Where there is no room for all columns, the one with the highest number is dropped first.
    pub priority: u8,
    /// Names the column in CSV, for a table that is written [by its columns](super::Csv::Columns).
    pub key: &'static str,
    pub own_help: Option<&'static str>,
    pub is_main: bool,
    pub is_group: bool,
    pub is_long: bool,
    pub hides_zero: bool,
    pub is_shown: fn(&Report, Medium) -> bool,
}

impl Heading {
    const fn new(text: &'static str, unit: Unit, priority: u8) -> Self {
        let (is_main, is_group, is_long, hides_zero) = (false, false, false, matches!(unit, Unit::Trouble));
        Self {
            text,
            unit,
            priority,
            key: "",
            own_help: None,
            is_main,
            is_group,
            is_long,
            hides_zero,
            is_shown: |_, _| true,
        }
    }

    pub const fn key(self, key: &'static str) -> Self {
        Self { key, ..self }
    }

    /// Says what the column means in this table. Without this, the glossary's entry for its heading does.
    pub const fn means(self, help: &'static str) -> Self {
        Self { own_help: Some(help), ..self }
    }

    /// Makes this the figure that the rows are ordered by, and that their bars show.
    pub const fn main(self) -> Self {
        Self { is_main: true, ..self }
    }

    /// Text and HTML make a table of its own for each value of this column.
    pub const fn group(self) -> Self {
        Self { is_group: true, ..self }
    }

    /// Text puts the column last, where it need not be cut.
    pub const fn long(self) -> Self {
        Self { is_long: true, ..self }
    }

    /// Leaves a zero blank.
    pub const fn unless_zero(self) -> Self {
        Self { hides_zero: true, ..self }
    }

    pub const fn when(self, is_shown: fn(&Report, Medium) -> bool) -> Self {
        Self { is_shown, ..self }
    }

    pub fn help(&self) -> Option<String> {
        self.own_help.map(String::from).or_else(|| glossary::lookup(self.text).map(glossary::Term::text))
    }
}

macro_rules! constructors {
    ($($name:ident: $unit:ident),+) => {
        $(pub const fn $name(text: &'static str, priority: u8) -> Heading {
            Heading::new(text, Unit::$unit, priority)
        })+
    };
}

constructors!(code: Code, label: Label, status: Status, id: Id, count: Count, trouble: Trouble, bytes: Bytes);
constructors!(time: Nanoseconds, percent: Percent, rate: BytesPerSecond);

pub const fn trend(priority: u8) -> Heading {
    Heading::new("trend", Unit::Trend, priority)
}

/// The error of a row whose figures are estimates. Its cells come from [`Value::error`](super::Value::error).
pub const fn error() -> Heading {
    Heading::new("error", Unit::Status, 1)
        .means("With --sampled, the true count lies within this share of the estimate 95 times in 100.")
}

/// The line of the program that a row is about.
pub const fn place(text: &'static str, priority: u8) -> Heading {
    code(text, priority).long()
}

/// The process of a row. Unless it names the row, it is shown only for a run that has several.
pub const fn pid(priority: u8) -> Heading {
    let heading = Heading::new("pid", Unit::Pid, priority).key("pid");
    if priority == NAME { heading } else { heading.when(|report, _| report.processes.len() > 1) }
}

/// The headings with their help. Those that have the same help share an entry.
pub fn explained(headings: impl IntoIterator<Item = Heading>) -> Vec<(String, String)> {
    let mut entries = Vec::<(String, String)>::new();
    for (heading, help) in headings.into_iter().filter_map(|heading| Some((heading.text, heading.help()?))) {
        match entries.iter_mut().find(|(_, known)| *known == help) {
            Some((others, _)) => *others += &format!(", {heading}"),
            None => entries.push((heading.into(), help)),
        }
    }
    entries
}
