//! Exports one measure in Callgrind's profile format: a call graph, with the line of each call.

use std::{
    collections::{BTreeMap, hash_map::Entry},
    io::Write,
};

use rustc_hash::FxHashMap;

use super::{
    Error, Input,
    places::{Place, Places},
};
use crate::{model::Merge, text};

/// The index of a place, and how often its function is in the stack so far, from the root.
type Node = (usize, u32);

pub(super) fn write(input: &Input<'_>, output: &mut dyn Write) -> Result<(), Error> {
    let ((measure, samples, caveats), report) = (input.measured()?, input.report());
    // The value and count of each caller's call, and of each leaf itself.
    let (mut places, mut costs) = (Places::default(), BTreeMap::<(Node, Option<Node>), (u64, u64)>::new());
    for sample in &samples {
        let (stack, mut levels) = (places.of(sample), FxHashMap::<&str, u32>::default());
        let level = |at: usize| (at, *levels.entry(&places.all[at].function).and_modify(|it| *it += 1).or_insert(1));
        let nodes: Vec<Node> = stack.into_iter().rev().map(level).collect();
        for (depth, node) in nodes.iter().enumerate() {
            let (value, count) = costs.entry((*node, nodes.get(depth + 1).copied())).or_default();
            value.absorb(&sample.value);
            count.absorb(&sample.count);
        }
    }

    writeln!(output, "# callgrind format\nversion: 1\ncreator: gputrace\ncmd: {}", report.subject_text())?;
    let counts = format!("A call's count is the number of traced {}s under it.", measure.noun());
    caveats.iter().chain([&counts]).try_for_each(|caveat| writeln!(output, "desc: Note: {caveat}"))?;
    // KCachegrind shows an event's long name, and no note.
    let incomplete = if report.quality.complete { String::new() } else { format!(" ({})", report.quality.word()) };
    let event = if measure.is_time() { "Nanoseconds" } else { "Bytes" };
    writeln!(output, "positions: line\nevent: {event} : {}{incomplete}\nevents: {event}", measure.title())?;
    writeln!(output, "summary: {}", samples.iter().map(|sample| sample.value).fold(0, u64::saturating_add))?;
    let mut names = Names::default();
    for (((at, level), callee), (value, count)) in costs {
        let [module, file, function] = names.of(&places.all[at], level);
        writeln!(output, "\nob={module}\nfl={file}\nfn={function}")?;
        if let Some((callee, level)) = callee {
            let [module, file, function] = names.of(&places.all[callee], level);
            // After a count of 0, callgrind_annotate takes the cost for the caller's own.
            writeln!(output, "cob={module}\ncfi={file}\ncfn={function}\ncalls={} 0", count.max(1))?;
        }
        writeln!(output, "{} {value}", places.all[at].line.unwrap_or(0))?;
    }
    Ok(())
}

/// Callgrind's name compression: a name is spelled once, and is then referred to by its number.
#[derive(Default)]
struct Names(FxHashMap<(&'static str, String), usize>);

impl Names {
    /// Returns the module, the file and the function as they are written. As in callgrind, a function's second level of
    /// recursion is `name'2`, so that no cost is in an inclusive one twice.
    fn of(&mut self, place: &Place, level: u32) -> [String; 3] {
        let spell =
            |name: Option<&str>| text::printable(name.filter(|it| !it.trim().is_empty()).unwrap_or("???")).into();
        let [module, file, mut function]: [String; 3] =
            [place.module.as_deref(), place.file.as_deref(), Some(&place.function)].map(spell);
        if level > 1 {
            function += &format!("'{level}");
        }
        // To KCachegrind, a function's number also stands for its module and file.
        let whole = format!("{module}\n{file}\n{function}");
        [self.number("ob", &module, &module), self.number("fl", &file, &file), self.number("fn", &whole, &function)]
    }

    fn number(&mut self, table: &'static str, key: &str, name: &str) -> String {
        let next = self.0.len() + 1;
        match self.0.entry((table, key.into())) {
            Entry::Occupied(known) => format!("({})", known.get()),
            Entry::Vacant(new) => format!("({}) {name}", new.insert(next)),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        export::{Format, tests::as_text},
        report::fixture::*,
    };

    #[test]
    fn calls_carry_inclusive_costs_and_recursion_has_levels() {
        let mut recording = host();
        add_heap_site(&mut recording, &["app|walk|/a.c|3", "app|walk|/a.c|5"], 3, 100);
        add_heap_site(&mut recording, &["app|walk|/a.c|3"], 1, 20);
        let written = as_text(&recording, Format::Callgrind, None).unwrap().replace("\n\n", "|").replace('\n', " ");
        let records: Vec<_> = written.trim_end().split('|').collect();
        assert!(records[0].ends_with("events: Bytes summary: 320"), "{written}");
        let expected = [
            "ob=(1) ??? fl=(2) ??? fn=(3) malloc 0 320",
            "ob=(4) app fl=(5) /a.c fn=(6) walk cob=(1) cfi=(2) cfn=(3) calls=1 0 3 20",
            "ob=(4) fl=(5) fn=(7) walk'2 cob=(1) cfi=(2) cfn=(3) calls=3 0 3 300",
            "ob=(4) fl=(5) fn=(6) cob=(4) cfi=(5) cfn=(7) calls=3 0 5 300",
        ];
        assert_eq!(records[1..], expected);
    }
}
