//! Stacks as flat lists of frames, shared between the rows and reports that show them.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::pools::{self, Pool, Role};
use crate::{
    model::Tables,
    probes::api,
    symbols::{self, Cut, Location, LocationId, StackId},
    text,
};

/// Columns that a function's name gets in a one-line description.
const BRIEF_NAME: usize = 72;
const SYSTEM_MODULES: [&str; 7] =
    ["libcuda.so", "libcudart.", "libcudart-", "libc.so", "libc-2.", "libstdc++", "libc++"];
/// Of code that is linked or inlined into the program's own file.
const SYSTEM_FUNCTIONS: [&str; 6] =
    ["std::", "__gnu_cxx::", "operator new", "cudart::", "__cudart", "libcudart_static"];
const SYSTEM_SOURCES: [&str; 2] = ["/include/c++/", "/cuda_runtime.h"];

#[derive(Clone, Debug, Default, Serialize)]
pub struct Frame {
    pub function: Option<String>,
    /// The file's name, without its directory.
    pub module: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// In the module; without one, the address in memory.
    pub offset: Option<u64>,
    pub inlined: bool,
    /// Inside CUDA, or the C or C++ library.
    #[serde(skip)]
    pub(super) system: bool,
    #[serde(skip)]
    pub(super) role: Role,
}

impl Frame {
    fn new(location: &Location, frame: &symbols::Frame, inlined: bool) -> Self {
        let function = frame.function.as_deref().unwrap_or_default();
        let module = location.module_name().unwrap_or_default();
        let file = frame.file.as_deref().unwrap_or_default();
        Self {
            function: frame.function.clone(),
            module: location.module_name().map(String::from),
            file: frame.file.clone(),
            line: frame.line,
            offset: Some(location.offset),
            inlined,
            system: SYSTEM_MODULES.iter().any(|prefix| module.starts_with(prefix))
                || SYSTEM_FUNCTIONS.iter().any(|prefix| function.starts_with(prefix))
                || SYSTEM_SOURCES.iter().any(|part| file.contains(part))
                || api::row_for_symbol(function.as_bytes()).is_some(),
            role: Role::of(function, module),
        }
    }

    /// The function, or else `module+0xOFFSET`.
    pub fn name(&self) -> String {
        match (&self.function, &self.module, self.offset) {
            (Some(function), ..) => function.clone(),
            (None, Some(module), Some(offset)) => format!("{module}+{offset:#x}"),
            (None, None, Some(address)) => format!("{address:#x}"),
            (None, _, None) => "(unknown frame)".into(),
        }
    }

    /// [`Self::name`] without a parameter list.
    pub fn short_name(&self) -> String {
        self.function.as_deref().map_or_else(|| self.name(), |function| without_parameters(function).into())
    }

    /// `file:line`, or else the module if the name does not show it.
    pub fn source(&self) -> Option<String> {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => Some(format!("{file}:{line}")),
            (Some(file), None) => Some(file.clone()),
            (None, _) => self.function.as_ref().and(self.module.clone()),
        }
    }

    /// [`Self::source`] without a directory.
    pub fn short_source(&self) -> Option<String> {
        self.source()?.rsplit('/').next().map(String::from)
    }

    /// Such as `load_batch (train.c:12)`.
    pub fn brief(&self) -> String {
        let source = self.short_source().map(|source| format!(" ({source})")).unwrap_or_default();
        format!("{}{source}", text::elide(&self.short_name(), BRIEF_NAME))
    }

    /// Whether it is inside CUDA, the C or C++ library, or a caching allocator.
    pub fn is_plumbing(&self) -> bool {
        self.system || self.role != Role::None
    }
}

fn without_parameters(function: &str) -> &str {
    let plain = function.strip_suffix(" const").unwrap_or(function);
    if !plain.ends_with(')') {
        return function;
    }
    let mut depth = 0isize;
    let open = plain.bytes().rposition(|byte| {
        depth += isize::from(byte == b')') - isize::from(byte == b'(');
        depth == 0
    });
    open.filter(|open| *open > 0).map_or(function, |open| &plain[..open])
}

#[derive(Debug, Serialize)]
#[serde(transparent)]
pub struct Stack {
    /// Innermost first.
    pub frames: Vec<Arc<Frame>>,
    #[serde(skip)]
    pub cut: Option<Cut>,
    #[serde(skip)]
    pub pool: Option<Pool>,
}

impl Stack {
    /// The first frame that is not inside CUDA, the C or C++ library, or a caching allocator. Failing that, the first.
    pub fn place(&self) -> Option<&Frame> {
        self.frames.get(self.place_index()).map(Arc::as_ref)
    }

    pub fn place_index(&self) -> usize {
        // Whatever a pool calls on its way to CUDA is the pool's too.
        let start = self.frames.iter().position(|frame| matches!(frame.role, Role::Pool(_))).unwrap_or(0);
        (start..self.frames.len()).find(|at| !self.frames[*at].is_plumbing()).unwrap_or(0)
    }

    /// Why it is not whole.
    pub fn cut_text(&self) -> Option<String> {
        self.cut.map(|cut| format!("The stack ends here because {}.", cut.reason()))
    }
}

/// Expanded stacks, each with what it was made from, because a later delta can replace any entry of the tables.
#[derive(Debug, Default)]
pub struct StackCache {
    locations: FxHashMap<LocationId, (Option<Location>, Vec<Arc<Frame>>)>,
    stacks: FxHashMap<StackId, (symbols::Stack, Arc<Stack>)>,
}

impl StackCache {
    pub(super) fn update(&mut self, tables: &Tables) {
        let before = self.locations.len();
        self.locations.retain(|id, (source, _)| source.as_ref() == tables.locations.get(id));
        if self.locations.len() != before {
            self.stacks.clear();
        }
    }

    pub(super) fn get(&mut self, tables: &Tables, id: StackId) -> Option<Arc<Stack>> {
        let source = tables.stacks.get(&id)?;
        if let Some((_, stack)) = self.stacks.get(&id).filter(|(cached, _)| cached == source) {
            return Some(stack.clone());
        }
        let mut frames = Vec::with_capacity(source.locations.len());
        for id in &source.locations {
            let (_, expanded) = self.locations.entry(*id).or_insert_with(|| {
                let location = tables.locations.get(id);
                (location.cloned(), expand(location))
            });
            frames.extend_from_slice(expanded);
        }
        let stack = Arc::new(Stack { pool: pools::pool_of(&frames), frames, cut: source.cut });
        self.stacks.insert(id, (source.clone(), stack.clone()));
        Some(stack)
    }
}

fn expand(location: Option<&Location>) -> Vec<Arc<Frame>> {
    let Some(location) = location else {
        return vec![Arc::default()];
    };
    let nameless = [symbols::Frame::default()];
    let frames = if location.frames.is_empty() { &nameless[..] } else { &location.frames };
    frames.iter().enumerate().map(|(at, frame)| Arc::new(Frame::new(location, frame, at + 1 < frames.len()))).collect()
}
