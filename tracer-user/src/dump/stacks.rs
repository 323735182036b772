//! Gives every distinct frame and stack of a dump an id, and has their names looked up.

use std::{io, time::Duration};

use gputrace_ebpf::unwind::End;
use rustc_hash::FxHashMap;

use super::target::Target;
use crate::{
    collect::{
        python::{Packages, Step},
        stacks::cut_for,
    },
    model::Tables,
    symbols::{Answer, FileId, Frame, Location, LocationId, PYTHON_MODULE, Question, Stack, StackId, Symbolizer},
};

/// How long one name may take. Reading a large file's debug information can take seconds.
const NAME_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(PartialEq, Eq, Hash)]
enum Place {
    Native(Option<FileId>, u64),
    Python(Frame),
}

pub struct Stacks {
    symbolizer: Symbolizer,
    packages: Packages,
    locations: FxHashMap<Place, (LocationId, Location)>,
    stacks: FxHashMap<Stack, StackId>,
}

impl Stacks {
    pub fn start() -> io::Result<Self> {
        let (packages, locations, stacks) = Default::default();
        Ok(Self { symbolizer: Symbolizer::start()?, packages, locations, stacks })
    }

    pub fn add(&mut self, target: &Target, steps: Vec<Step<Frame>>, end: End) -> StackId {
        let locations = steps.into_iter().map(|step| self.location(target, step)).collect();
        let next = StackId(self.stacks.len() as u32);
        *self.stacks.entry(Stack { locations, cut: cut_for(end) }).or_insert(next)
    }

    pub fn location(&mut self, target: &Target, step: Step<Frame>) -> LocationId {
        let (module, place) = match step {
            Step::Python(frame) => (None, Place::Python(frame)),
            Step::Native(pc) => {
                let module = target.space.find(pc);
                (module, Place::Native(module.map(|it| it.elf.id), pc.wrapping_sub(module.map_or(0, |it| it.bias))))
            }
        };
        let next = LocationId(self.locations.len() as u32);
        let (id, _) = self.locations.entry(place).or_insert_with_key(|place| match place {
            Place::Python(frame) => {
                let package = frame.file.as_deref().and_then(|file| self.packages.of(&target.process, file));
                (next, Location { module: Some(PYTHON_MODULE.into()), offset: 0, frames: vec![frame.clone()], package })
            }
            &Place::Native(_, offset) => {
                module.inspect(|module| self.symbolizer.ask(&target.process, module, Question::Location(next, offset)));
                (next, Location { module: module.map(|it| it.elf.path.clone()), offset, ..Location::default() })
            }
        });
        *id
    }

    /// Waits for the names, and puts everything into `tables`. Returns notes on what is missing.
    pub fn finish(mut self, tables: &mut Tables) -> Vec<String> {
        tables.locations.extend(self.locations.into_values());
        tables.stacks.extend(self.stacks.into_iter().map(|(stack, id)| (id, stack)));
        let mut notes = Vec::new();
        let unanswered = self.symbolizer.collect(NAME_TIMEOUT, |answer| match answer {
            Answer::Location(id, location) => _ = tables.locations.insert(id, location),
            Answer::Note(note) => notes.push(note),
            Answer::Kernel(..) | Answer::Code(..) => {}
        });
        notes.extend(
            (unanswered > 0).then(|| format!("{unanswered} frames have no name, since looking them up took too long.")),
        );
        notes
    }
}
