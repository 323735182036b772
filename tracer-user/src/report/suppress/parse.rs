//! Parses suppression files, which are in valgrind's format.

use super::matcher::Pattern;
use crate::{report::Class, text};

const KINDS: [(&str, Class); 4] = [
    ("definite", Class::Definite),
    ("indirect", Class::Indirect),
    ("possible", Class::Possible),
    ("reachable", Class::Reachable),
];
/// The most columns of a faulty line that an error repeats.
const QUOTED: usize = 60;

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub name: String,
    /// Where the rule is, as `file:line`.
    pub source: String,
    pub kinds: Vec<Class>,
    /// The innermost comes first.
    pub frames: Vec<Pattern>,
}

impl Rule {
    /// Says whether the rule applies to a class. A block that no scan has classed could be of any kind, so its stack
    /// alone decides.
    pub fn covers(&self, class: Class) -> bool {
        if class.is_verdict() { self.kinds.contains(&class) } else { !self.kinds.is_empty() }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{file}:{line}: {problem}")]
pub struct SyntaxError {
    file: String,
    line: usize,
    problem: String,
}

/// A line's number and its text, trimmed.
type Line<'a> = (usize, &'a str);

/// Returns the leak suppressions in `text`. Those of other kinds are skipped.
pub fn rules(text: &str, file: &str) -> Result<Vec<Rule>, SyntaxError> {
    let error = |(line, problem)| SyntaxError { file: file.into(), line, problem };
    let lines = (1..).zip(text.lines().map(str::trim));
    let mut lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let mut rules = Vec::new();
    while let Some(open) = lines.next() {
        if open.1 != "{" {
            let fix = "Start each suppression with { on a line of its own, in UTF-8 or with a byte-order mark";
            return Err(error(unexpected(open, fix)));
        }
        let mut body = Vec::new();
        loop {
            match lines.next() {
                Some((_, "}")) => break,
                Some((_, "{")) | None => {
                    return Err(error((open.0, "this { is never closed. Add } on a line of its own".into())));
                }
                Some(line) => body.push(line),
            }
        }
        rules.extend(rule(file, open.0, &body).map_err(error)?);
    }
    Ok(rules)
}

fn unexpected((number, line): Line<'_>, fix: &str) -> (usize, String) {
    (number, format!("unexpected \"{}\". {fix}", text::elide(line, QUOTED)))
}

fn rule(file: &str, opened_at: usize, body: &[Line<'_>]) -> Result<Option<Rule>, (usize, String)> {
    const HEAD: &str = "After { give a line with a name, then Memcheck:Leak, then the frames";
    let [(_, name), kind, rest @ ..] = body else {
        return Err((opened_at, format!("this suppression is incomplete. {HEAD}")));
    };
    let (tools, what) = (kind.1.split_once(':'))
        .filter(|(tools, _)| !["fun", "obj", "src", "match-leak-kinds"].contains(tools))
        .ok_or_else(|| unexpected(*kind, HEAD))?;
    if what.trim() != "Leak" || !tools.split(',').any(|tool| tool.trim() == "Memcheck") {
        return Ok(None);
    }
    let listed = rest.first().and_then(|line| Some((*line, line.1.strip_prefix("match-leak-kinds:")?)));
    let kinds = match listed {
        Some((line, list)) => kinds(list.trim()).ok_or_else(|| {
            unexpected(line, "Give all, none, or some of definite, indirect, possible and reachable, with commas")
        })?,
        None => KINDS.map(|(_, class)| class).into(),
    };
    let frames = rest[usize::from(listed.is_some())..].iter().map(|line| {
        pattern(line.1).ok_or_else(|| unexpected(*line, "A frame is fun:NAME, obj:PATH, src:FILE[:LINE] or ..."))
    });
    let frames: Vec<_> = frames.collect::<Result<_, _>>()?;
    if frames.iter().all(|frame| *frame == Pattern::AnyFrames) {
        return Err((opened_at, "this suppression names no frame. Add a line such as fun:malloc".into()));
    }
    Ok(Some(Rule { name: name.to_string(), source: format!("{file}:{opened_at}"), kinds, frames }))
}

fn kinds(list: &str) -> Option<Vec<Class>> {
    match list {
        "all" => Some(KINDS.map(|(_, class)| class).into()),
        "none" => Some(Vec::new()),
        _ => list
            .trim_end_matches(',')
            .split(',')
            .map(|word| Some(KINDS.iter().find(|(name, _)| *name == word.trim())?.1))
            .collect(),
    }
}

fn pattern(line: &str) -> Option<Pattern> {
    if line == "..." {
        return Some(Pattern::AnyFrames);
    }
    let (kind, glob) = line.split_once(':')?;
    let glob = Some(glob.trim()).filter(|glob| !glob.is_empty())?;
    match kind {
        // Valgrind keeps a symbol's version, as in `dlopen@@GLIBC_2.34`.
        "fun" => Some(Pattern::Function(glob.split('@').next()?.into())),
        "obj" => Some(Pattern::Object(glob.into())),
        "src" => Some(match glob.rsplit_once(':') {
            // To valgrind, line 0 is any line.
            Some((file, line)) => Pattern::Source(file.into(), Some(line.parse().ok()?).filter(|line| *line != 0)),
            None => Pattern::Source(glob.into(), None),
        }),
        _ => None,
    }
}
