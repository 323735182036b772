//! What a cell holds. A number is put into words only if it is shown.

use std::{borrow::Cow, sync::Arc};

use crate::{
    report::{UNKNOWN, bandwidth_text},
    target::Pid,
    text,
    topics::sampling::rows::error_text,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    /// A name from the traced program, such as a function's.
    Code,
    /// Words that say what a row is about, such as its space.
    Label,
    /// Words that can change while the row stays the same.
    Status,
    /// Words that sort by a rate of growth.
    Trend,
    Pid,
    /// Another number that names something, such as a device.
    Id,
    Count,
    /// A count of things that went wrong.
    Trouble,
    Bytes,
    Nanoseconds,
    Percent,
    BytesPerSecond,
}

impl Unit {
    pub fn is_words(self) -> bool {
        matches!(self, Self::Code | Self::Label | Self::Status)
    }

    pub fn is_id(self) -> bool {
        matches!(self, Self::Pid | Self::Id)
    }

    pub fn is_figure(self) -> bool {
        !self.is_words() && !self.is_id() && self != Self::Trend
    }
}

/// How much attention some text deserves. The UI picks a colour by it, and a summary leaves out what is dim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Dim,
    Accent,
    Good,
    Warning,
    Alert,
}

#[derive(Clone)]
pub enum Value<'a> {
    /// The column does not apply to the row. A column that is blank in every row is left out.
    Blank,
    Unknown,
    Whole(u64),
    Real(f64),
    /// The number, if there is one, is what the words sort by.
    Words(Cow<'a, str>, Option<f64>, Tone),
}

impl<'a> Value<'a> {
    pub fn toned(words: impl Into<Cow<'a, str>>, tone: Tone) -> Self {
        Self::Words(words.into(), None, tone)
    }

    /// A figure that needs words of its own, such as `≥ 3 MiB`.
    pub fn spelled(words: impl Into<Cow<'a, str>>, number: Option<f64>) -> Self {
        Self::Words(words.into(), number, Tone::Plain)
    }

    /// Takes `None` as blank, where `into` takes it as unknown.
    pub fn or_blank(value: Option<impl Into<Self>>) -> Self {
        value.map_or(Self::Blank, Into::into)
    }

    /// The error of an estimate. It is blank for an exact figure.
    pub fn error(percent: Option<f64>) -> Self {
        percent.map_or(Self::Blank, |percent| Self::Words(error_text(percent).into(), Some(percent), Tone::Warning))
    }

    pub fn only_if(self, applies: bool) -> Self {
        if applies { self } else { Self::Blank }
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Unknown, Into::into)
    }
}

macro_rules! values_from {
    ($($type:ty: |$it:ident| $value:expr;)+) => {
        $(impl<'a> From<$type> for Value<'a> {
            fn from($it: $type) -> Self {
                $value
            }
        })+
    };
}

values_from! {
    u64: |number| Self::Whole(number);
    u32: |number| Self::Whole(number.into());
    Pid: |pid| Self::Whole(pid.0.into());
    f64: |number| Self::Real(number);
    String: |words| Self::toned(words, Tone::Plain);
    &'a str: |words| Self::toned(words, Tone::Plain);
    &'a Arc<str>: |words| Self::toned(&**words, Tone::Plain);
}

/// A value in the unit of its column.
pub struct Cell<'a> {
    pub value: Value<'a>,
    pub unit: Unit,
}

impl<'a> Cell<'a> {
    pub fn new(value: Value<'a>, unit: Unit) -> Self {
        let value = match value {
            Value::Words(words, ..) if words.is_empty() => Value::Blank,
            Value::Words(words, None, _) if words == UNKNOWN => Value::Unknown,
            value => value,
        };
        Self { value, unit }
    }

    pub fn is_blank(&self) -> bool {
        matches!(self.value, Value::Blank)
    }

    pub fn number(&self) -> Option<f64> {
        match self.value {
            Value::Blank | Value::Unknown => None,
            Value::Whole(number) => Some(number as f64),
            Value::Real(number) => Some(number),
            Value::Words(_, number, _) => number,
        }
    }

    pub fn text(&self) -> Cow<'_, str> {
        match (&self.value, self.unit) {
            (Value::Blank, _) => "".into(),
            (Value::Unknown, _) => UNKNOWN.into(),
            (Value::Words(words, ..), _) => Cow::Borrowed(words),
            (Value::Real(rate), Unit::BytesPerSecond) => bandwidth_text(Some(*rate)).into(),
            (Value::Real(share), _) => text::percent(*share).into(),
            (Value::Whole(bytes), Unit::Bytes) => text::bytes(*bytes).into(),
            (Value::Whole(ns), Unit::Nanoseconds) => text::duration(*ns).into(),
            (Value::Whole(id), Unit::Pid | Unit::Id) => id.to_string().into(),
            (Value::Whole(count), _) => text::count(*count).into(),
        }
    }

    pub fn tone(&self) -> Tone {
        match (&self.value, self.unit) {
            (Value::Words(.., tone), _) => *tone,
            (Value::Unknown, _) | (_, Unit::Pid | Unit::Id) => Tone::Dim,
            (_, Unit::Trouble) => Tone::Alert,
            _ => Tone::Plain,
        }
    }
}
