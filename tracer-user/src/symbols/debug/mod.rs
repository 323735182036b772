//! Reads inlined frames and source lines from DWARF, in the file itself or in a separate, supplementary or split one.

pub mod files;
mod sections;
mod split;

use std::sync::Arc;

use addr2line::{Context, FrameIter, LookupContinuation, LookupResult};
use gimli::DwarfFileType;

use self::{
    files::Missing,
    sections::{Reader, Sections, Unreadable},
    split::SplitUnits,
};
use super::{Elf, Frame, demangle};
use crate::target::Process;

/// The most inlined frames that are kept for one address.
const MAX_INLINED: usize = 64;

/// Why a file's frames lack something that its debug data would give.
pub enum Problem {
    Separate(Missing),
    Supplementary(Missing),
    Split(Missing),
    Unreadable,
}

impl Problem {
    /// A note for the report.
    pub fn text(&self, module: &str) -> String {
        let (Missing(file), loss) = match self {
            Self::Separate(file) => (file, "Its frames have no lines, and those of inlined functions are left out"),
            Self::Supplementary(file) => (file, "Some of its inlined functions have no names"),
            Self::Split(file) => (file, "Frames from that unit, and any like it, may lack lines and inlined functions"),
            Self::Unreadable => {
                return format!(
                    "Debug data of {module} is damaged, too large or in an unknown form. Its frames may lack names, \
                     lines and inlined functions."
                );
            }
        };
        format!(
            "Debug data of {module} is missing: {} was not found, or is from another build. {loss}.",
            file.display()
        )
    }
}

pub struct DebugInfo {
    context: Context<Reader>,
    /// The file of the code, and the one that has its DWARF.
    files: [Arc<Elf>; 2],
    /// The split DWARF files, which are looked for when the first split unit is met.
    split: Option<SplitUnits>,
}

impl DebugInfo {
    /// `debug` has the DWARF of `elf`. It may be the same file.
    pub fn load(elf: &Arc<Elf>, debug: &Arc<Elf>, process: &Process, problems: &mut Vec<Problem>) -> Option<Self> {
        if !files::has_dwarf(debug) {
            return None;
        }
        let supplementary =
            files::supplementary(debug, process).map_err(|it| problems.push(Problem::Supplementary(it)));
        let context = context(debug, supplementary.ok().flatten()).map_err(|_| problems.push(Problem::Unreadable));
        Some(Self { context: context.ok()?, files: [elf.clone(), debug.clone()], split: None })
    }

    /// The frames at an address, innermost first. There are none if it is unknown what was inlined there, because the
    /// line table alone may give a line of an inlined function, which would pass for a line of its caller.
    pub fn frames(&mut self, address: u64, process: &Process, problems: &mut Vec<Problem>) -> Vec<Frame> {
        let mut lookup = self.context.find_frames(address);
        let found = loop {
            match lookup {
                LookupResult::Output(found) => break found,
                LookupResult::Load { load, continuation } => {
                    let [elf, debug] = &self.files;
                    let split = self.split.get_or_insert_with(|| SplitUnits::find(elf, debug, process));
                    let unit = split.load(&load, process).map_err(|missing| problems.push(Problem::Split(missing)));
                    lookup = continuation.resume(unit.ok().map(Arc::new));
                }
            }
        };
        let Ok(frames) = found.and_then(frames_of) else {
            problems.push(Problem::Unreadable);
            return Vec::new();
        };
        let is_skeleton = || {
            let unit = self.context.find_dwarf_and_unit(address).skip_all_loads();
            unit.is_some_and(|unit| unit.dwo_id.is_some() && unit.dwarf.file_type != DwarfFileType::Dwo)
        };
        // With `-fsplit-dwarf-inlining` the skeleton has the functions too.
        if frames.iter().all(|frame| frame.function.is_none()) && is_skeleton() { Vec::new() } else { frames }
    }
}

fn context(debug: &Arc<Elf>, supplementary: Option<Arc<Elf>>) -> Result<Context<Reader>, Unreadable> {
    let mut dwarf = Sections::of(&debug.shared_data())?.dwarf()?;
    if let Some(file) = supplementary {
        dwarf.set_sup(Sections::of(&file.shared_data())?.dwarf()?);
    }
    Ok(Context::from_dwarf(dwarf)?)
}

/// Collects the frames of one address. If there are too many, it keeps the innermost ones and the function that holds
/// them all.
pub fn frames_of<R: gimli::Reader>(mut found: FrameIter<'_, R>) -> gimli::Result<Vec<Frame>> {
    let mut kept = Vec::new();
    while let Some(frame) = found.next()? {
        kept.truncate(MAX_INLINED - 1);
        kept.push(frame);
    }
    let named = |frame: &addr2line::Frame<'_, R>| {
        let name = frame.function.as_ref().map(|function| function.name.to_slice()).transpose()?;
        Ok(Frame {
            function: name.as_deref().map(demangle),
            symbol: name.as_deref().and_then(mangled),
            file: frame.location.as_ref().and_then(|location| location.file).map(Into::into),
            line: frame.location.as_ref().and_then(|location| location.line),
        })
    };
    kept.iter().map(named).collect()
}

/// Names the outermost frame after the symbol of its function, where that says more than the debug data.
pub fn add_symbol(frames: &mut Vec<Frame>, symbol: &[u8]) {
    let mut outermost = frames.pop().unwrap_or_default();
    // Debug information gives a static C++ function its bare name; its symbol has the scope and parameters.
    if outermost.function.as_ref().is_none_or(|name| !name.contains('(') && symbol.starts_with(b"_Z")) {
        (outermost.function, outermost.symbol) = (Some(demangle(symbol)), mangled(symbol));
    }
    frames.push(outermost);
}

fn mangled(symbol: &[u8]) -> Option<String> {
    matches!(symbol, [b'_', b'Z' | b'R', ..]).then(|| String::from_utf8_lossy(symbol).into_owned())
}
