//! Matches a rule's frames against a stack, which is first made to look as valgrind would have seen it.

use std::{
    borrow::Cow,
    sync::{Arc, LazyLock},
};

use rustc_hash::FxHashMap;

use crate::{
    probes::api::{self, Layer},
    report::Frame,
};

/// Where valgrind's stacks have the allocator, and `operator new`.
const VALGRIND_ALLOCATOR: &str = "/usr/libexec/valgrind/vgpreload_memcheck-amd64-linux.so";
const VALGRIND_SOURCE: &str = "vg_replace_malloc.c";
/// Valgrind's name for a function or an object that has none.
const NAMELESS: &str = "???";

/// The symbols that each of CUDA's functions is exported under, such as `cuMemAlloc_v2` for `cuMemAlloc`. A site has
/// the calls of them all.
static SYMBOLS: LazyLock<FxHashMap<&str, Vec<String>>> = LazyLock::new(|| {
    let mut symbols = FxHashMap::<_, Vec<_>>::default();
    for row in api::rows().iter().filter(|row| matches!(row.layer, Layer::Runtime | Layer::Driver)) {
        symbols.entry(row.name).or_default().extend(["", "_ptsz", "_ptds"].map(|end| format!("{}{end}", row.symbol)));
    }
    symbols
});

/// One line of a rule. In the texts, `*` stands for any characters and `?` for one.
#[derive(Clone, Debug, PartialEq)]
pub enum Pattern {
    Function(String),
    Object(String),
    Source(String, Option<u32>),
    /// `...`
    AnyFrames,
}

#[derive(Default)]
struct Candidate<'a> {
    names: Vec<Cow<'a, str>>,
    objects: [Option<&'a str>; 2],
    source: Option<(&'a str, Option<u32>)>,
    /// Valgrind may not have seen it, so a rule may pass over it.
    optional: bool,
}

impl<'a> Candidate<'a> {
    fn allocator(name: &'a str, optional: bool) -> Self {
        let mut names = vec![name.into()];
        names.extend(SYMBOLS.get(name).into_iter().flatten().map(Cow::from));
        if name.starts_with("operator new") {
            names.extend(["_Znwm".into(), "_Znam".into()]);
        }
        Self { names, objects: [Some(VALGRIND_ALLOCATOR), None], source: Some((VALGRIND_SOURCE, None)), optional }
    }

    fn of(frame: &'a Frame) -> Self {
        let function = frame.function.as_deref().unwrap_or(NAMELESS);
        let mut names: Vec<Cow<'a, str>> = vec![function.into(), frame.short_name().into()];
        names.extend(frame.symbol.as_deref().map(Cow::from));
        // `new[]` jumps to `new`, and leaves no frame of its own.
        names.extend(frame.symbol.iter().filter_map(|name| Some(format!("_Zna{}", name.strip_prefix("_Znw")?).into())));
        if frame.inlined {
            names.extend([unqualified(&frame.short_name()).to_owned().into(), "UnknownInlinedFun".into()]);
        }
        if frame.is_language_runtime() {
            let public = function.trim_start_matches("__GI_").trim_end_matches("_impl");
            let bare = ["__libc_", "_IO_new_", "_IO_"].iter().find_map(|prefix| public.strip_prefix(prefix));
            names.extend([public, bare.unwrap_or(public).trim_start_matches('_')].map(Cow::from));
            if function.starts_with("__libc_start_") {
                names.push("(below main)".into());
            }
        }
        Self {
            names,
            objects: [frame.path.as_deref().or(Some(NAMELESS)), frame.is_operator_new().then_some(VALGRIND_ALLOCATOR)],
            source: frame.file.as_deref().map(|file| (file, frame.line)),
            optional: frame.inlined || frame.is_python(),
        }
    }

    fn matches(&self, pattern: &Pattern) -> bool {
        let path =
            |glob: &str, path: &str| wild(glob, path) || path.rsplit('/').next().is_some_and(|it| wild(glob, it));
        match pattern {
            Pattern::Function(glob) => self.names.iter().any(|name| wild(glob, name)),
            Pattern::Object(glob) => self.objects.iter().flatten().any(|object| path(glob, object)),
            Pattern::Source(glob, wanted) => {
                self.source.is_some_and(|(file, line)| path(glob, file) && (wanted.is_none() || *wanted == line))
            }
            Pattern::AnyFrames => true,
        }
    }
}

/// Returns what follows the last `::` outside template arguments, which is how valgrind names an inlined function.
fn unqualified(name: &str) -> &str {
    let mut depth = 0isize;
    let colon = name.bytes().rposition(|byte| {
        depth += isize::from(byte == b'>') - isize::from(byte == b'<');
        depth == 0 && byte == b':'
    });
    colon.map_or(name, |colon| &name[colon + 1..])
}

/// An allocator and its stack.
pub struct Subject<'a> {
    frames: Vec<Candidate<'a>>,
    /// A rule can start at any frame up to this one, since valgrind replaces `operator new` and sees nothing in it.
    last_start: usize,
}

impl<'a> Subject<'a> {
    pub fn new(allocator: &'a str, stack: &'a [Arc<Frame>]) -> Self {
        // Valgrind serves some allocators with another, and may then show either or both.
        let inner = match allocator {
            "realloc" => Some("malloc"),
            "posix_memalign" | "aligned_alloc" | "valloc" => Some("memalign"),
            _ => None,
        };
        let mut frames = Vec::from_iter(inner.map(|name| Candidate::allocator(name, false)));
        frames.push(Candidate::allocator(allocator, inner.is_some()));
        let last_start = frames.len() - 1 + stack.iter().take_while(|frame| frame.is_operator_new()).count();
        frames.extend(stack.iter().map(|frame| Candidate::of(frame)));
        Self { frames, last_start }
    }

    /// Says whether `patterns` match its innermost frames. Each pattern meets each frame at most once.
    pub fn matches(&self, patterns: &[Pattern]) -> bool {
        let count = self.frames.len();
        // The frames at which the next pattern can be tried.
        let mut reached: Vec<bool> = (0..=count).map(|at| at <= self.last_start).collect();
        for pattern in patterns {
            let Some(first) = reached.iter().position(|reached| *reached) else {
                return false;
            };
            if *pattern == Pattern::AnyFrames {
                reached[first..].fill(true);
                continue;
            }
            for at in (first..count).rev() {
                reached[at + 1] = reached[at] && self.frames[at].matches(pattern);
            }
            reached[first] = false;
            for at in first..count {
                reached[at + 1] |= reached[at] && self.frames[at].optional;
            }
        }
        reached.contains(&true)
    }
}

/// Matches a glob. Only the latest `*` is ever tried again, so the time is at most the product of the lengths.
pub(super) fn wild(glob: &str, text: &str) -> bool {
    let (mut glob, mut text) = (glob.chars(), text.chars());
    let mut retry = None;
    loop {
        let wanted = glob.next();
        if wanted == Some('*') {
            retry = Some((glob.clone(), text.clone()));
            continue;
        }
        match (wanted, text.next(), &mut retry) {
            (None, None, _) => return true,
            (Some(wanted), Some(found), _) if wanted == '?' || wanted == found => {}
            (_, Some(_), Some((after_star, rest))) => {
                rest.next();
                (glob, text) = (after_star.clone(), rest.clone());
            }
            _ => return false,
        }
    }
}
