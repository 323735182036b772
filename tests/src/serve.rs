//! The host's side of [`crate::guest`].

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::recipe::Recipe;
use crate::{Reading, nvidia};

/// Answers the requests that a virtual machine has left in `exchange`, and returns whether there were any.
pub fn serve(exchange: &Path) -> Result<bool> {
    let mut has_served = false;
    for entry in fs::read_dir(exchange)? {
        let question = entry?.path();
        let answer = match question.extension().and_then(OsStr::to_str) {
            Some("recipe") => serde_json::from_slice::<Recipe>(&fs::read(&question)?)?.follow(),
            Some("nvcc") => nvidia::nvcc(serde_json::from_slice(&fs::read(&question)?)?),
            Some("reading") => serde_json::from_slice::<Reading>(&fs::read(&question)?)?.serve(exchange),
            _ => continue,
        };
        // The answer takes the question's place, and so appears whole.
        fs::write(&question, serde_json::to_vec(&answer.map_err(|error| format!("{error:#}")))?)?;
        fs::rename(&question, question.with_extension("answer"))?;
        has_served = true;
    }
    Ok(has_served)
}
