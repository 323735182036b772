//! Finds split DWARF. `-gsplit-dwarf` leaves each unit's functions in a `.dwo` file, and `dwp` packs those into one.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use addr2line::SplitDwarfLoad;
use gimli::{Dwarf, DwarfPackage, SectionId};

use super::{
    files::{self, DEBUG_FOLDER, Missing, as_path, folder_of},
    sections::{self, Reader, Sections, Unreadable},
};
use crate::{
    symbols::Elf,
    sys::mapped::{Bytes, Mapped},
    target::Process,
};

pub struct SplitUnits {
    packages: Vec<DwarfPackage<Reader>>,
    /// Where a `.dwo` file is looked for if it is not where it was built.
    folders: [PathBuf; 3],
}

impl SplitUnits {
    /// `debug` has the skeletons of the units of `elf`. It may be the same file.
    pub fn find(elf: &Elf, debug: &Elf, process: &Process) -> Self {
        let folders = [folder_of(elf), folder_of(debug), Path::new(DEBUG_FOLDER)].map(PathBuf::from);
        let mut paths = folders.each_ref().map(|folder| folder.join(format!("{}.dwp", elf.file_name()))).to_vec();
        paths.extend([format!("{}.dwp", debug.path), format!("{DEBUG_FOLDER}{}.dwp", elf.path)].map(PathBuf::from));
        paths.sort();
        paths.dedup();
        let package = |path: &PathBuf| {
            let bytes = files::open(process, path)?.shared_data();
            let sections = Sections::of(&bytes).ok()?;
            DwarfPackage::load(|id| sections.split(id), sections::empty()).ok()
        };
        Self { packages: paths.iter().filter_map(package).collect(), folders }
    }

    pub fn load(&self, wanted: &SplitDwarfLoad<Reader>, process: &Process) -> Result<Dwarf<Reader>, Missing> {
        let path = |text: &Option<Reader>| PathBuf::from(as_path(text.as_ref().map_or(&[][..], |text| text.bytes())));
        let name = path(&wanted.path);
        let built_at = path(&wanted.comp_dir).join(&name);
        let packed = self.packages.iter().find_map(|package| package.find_cu(wanted.dwo_id, &wanted.parent).ok()?);
        let names = [&built_at, &name, Path::new(name.file_name().unwrap_or_default())];
        // A relative path is tried from the target's working folder too.
        let mut paths =
            self.folders.iter().flat_map(|folder| names.map(|name| folder.join(name))).chain([built_at.clone()]);
        let in_file = |path: PathBuf| {
            // The file is closed at once, since a program can have thousands of them.
            let bytes = Bytes::Mapped(Arc::new(Mapped::new(&process.open_path(&path).ok()?).ok()?));
            unit_in(&bytes, wanted).ok()?
        };
        packed.or_else(|| paths.find_map(in_file)).ok_or_else(|| Missing(built_at.clone()))
    }
}

/// The DWARF of a `.dwo` file, starting at the wanted unit. `None` if the file is from another build.
fn unit_in(bytes: &Bytes, wanted: &SplitDwarfLoad<Reader>) -> Result<Option<Dwarf<Reader>>, Unreadable> {
    let sections = Sections::of(bytes)?;
    let mut dwarf =
        Dwarf::load(|id| if id == SectionId::DebugInfo { Ok(sections::empty()) } else { sections.split(id) })?;
    dwarf.make_dwo(&wanted.parent);
    for units in sections.split_units() {
        dwarf.debug_info = units.clone().into();
        let mut headers = dwarf.units();
        while let Some(header) = headers.next()? {
            if let Some(offset) = header.offset().as_debug_info_offset()
                && !matches!(header.type_(), gimli::UnitType::SplitType { .. })
                && dwarf.unit(header)?.dwo_id == Some(wanted.dwo_id)
            {
                dwarf.debug_info = units.range_from(offset.0..).into();
                return Ok(Some(dwarf));
            }
        }
    }
    Ok(None)
}
