//! Suppressions, which are rules that hide known leaks from a report. They never change a capture.

mod file;
mod matcher;
mod parse;
#[cfg(test)]
mod tests;
mod unused;

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;

use self::parse::Rule;
use super::{Class, Stack};

/// The rules that hide rows of leaks. The default is the built-in rules alone.
#[derive(Clone, Debug, Default)]
pub struct Suppressions {
    rules: Arc<[Rule]>,
    /// The files that hold no rule about leaks.
    idle_files: Vec<String>,
    pub(crate) no_built_in: bool,
}

impl Suppressions {
    pub fn load(files: &[PathBuf], built_in: bool) -> Result<Self> {
        let (mut rules, mut idle_files) = (Vec::new(), Vec::new());
        for path in files {
            let name = path.display().to_string();
            let found = parse::rules(&file::read(path)?, &name)?;
            idle_files.extend(found.is_empty().then_some(name));
            rules.extend(found);
        }
        Ok(Self { rules: rules.into(), idle_files, no_built_in: !built_in })
    }

    /// Returns the rules whose frames match, in the order of the files.
    pub(super) fn matching(&self, allocator: &str, stack: Option<&Stack>) -> Arc<[usize]> {
        let subject = matcher::Subject::new(allocator, stack.map_or(&[], |stack| &stack.frames));
        (0..self.rules.len()).filter(|at| subject.matches(&self.rules[*at].frames)).collect()
    }

    pub(super) fn has_rules(&self) -> bool {
        !self.rules.is_empty()
    }

    /// Returns the first of the `matching` rules that covers blocks of a class.
    pub(super) fn first_covering(&self, matching: &[usize], class: Class) -> Option<usize> {
        matching.iter().copied().find(|rule| self.rules[*rule].covers(class))
    }

    pub(crate) fn name_and_source(&self, rule: usize) -> (String, String) {
        (self.rules[rule].name.clone(), self.rules[rule].source.clone())
    }
}
