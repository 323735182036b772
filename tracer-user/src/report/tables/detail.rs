//! What lies behind a row: facts in words, and stacks. The UI and HTML show it when the row is opened.

use std::sync::Arc;

use super::Tone;
use crate::{report::Stack, target::Pid};

/// The most stacks that a row offers.
const MAX_TRACES: usize = 200;

#[derive(Default)]
pub struct Detail {
    pub title: String,
    /// The row as one sentence.
    pub headline: String,
    pub facts: Vec<(String, Tone)>,
    /// The most telling first.
    pub traces: Vec<Trace>,
    /// How many more stacks there are.
    pub omitted: usize,
    pub why_no_stack: &'static str,
    /// Nothing is wrong with the row, so text does not write its stacks out.
    pub is_minor: bool,
}

pub struct Trace {
    /// What this stack accounts for. It is empty for the one stack that a row is about.
    pub caption: String,
    pub stack: Arc<Stack>,
    pub pid: Option<Pid>,
}

impl Detail {
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), ..Self::default() }
    }

    pub fn headline(self, headline: impl Into<String>) -> Self {
        Self { headline: headline.into(), ..self }
    }

    pub fn fact(self, text: impl Into<String>) -> Self {
        self.facts([text.into()], Tone::Plain)
    }

    pub fn facts(mut self, texts: impl IntoIterator<Item = String>, tone: Tone) -> Self {
        self.facts.extend(texts.into_iter().map(|text| (text, tone)));
        self
    }

    pub fn stack(self, stack: Option<&Arc<Stack>>, pid: Option<Pid>, caption: impl Into<String>) -> Self {
        let caption = caption.into();
        self.stacks([()], |()| (stack, pid), |()| caption.clone())
    }

    /// Adds the stacks of those `rows` that have one.
    pub fn stacks<'a, R: Copy>(
        mut self,
        rows: impl IntoIterator<Item = R>,
        stack: impl Fn(R) -> (Option<&'a Arc<Stack>>, Option<Pid>),
        caption: impl Fn(R) -> String,
    ) -> Self {
        for row in rows {
            match stack(row) {
                (None, _) => {}
                (Some(_), _) if self.traces.len() == MAX_TRACES => self.omitted += 1,
                (Some(stack), pid) => self.traces.push(Trace { caption: caption(row), stack: stack.clone(), pid }),
            }
        }
        self
    }

    /// Says before each stack's caption that the stack is not known to be this row's.
    pub fn hedged(mut self, prefix: &str) -> Self {
        self.traces.iter_mut().for_each(|trace| trace.caption.insert_str(0, prefix));
        self
    }
}
