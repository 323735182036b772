//! `gputrace explain`: what a term, a column or a table means.

use std::io::{self, Write};

use anyhow::{Result, bail};

use super::ignore_closed_pipe;
use crate::{
    glossary::{self, Term},
    report::tables::{About, column::explained},
    text,
    topics::TABLES,
};

const WIDTH: usize = 100;
const SUGGESTIONS: usize = 5;

/// An empty `word` lists the terms.
pub fn explain(word: &str) -> Result<()> {
    // A title such as `Peak: device` has the name of its group after the table's.
    let word = word.split(':').next().unwrap_or(word);
    let [tables, columns] = in_tables(word);
    let page = [tables, Vec::from_iter(glossary::lookup(word).map(entry)), columns].concat().join("\n");
    if page.is_empty() && !word.trim().is_empty() {
        let near: Vec<_> = glossary::similar(word).take(SUGGESTIONS).map(Term::name).collect();
        let hint = if near.is_empty() { String::new() } else { format!("Did you mean {}? ", near.join(", ")) };
        bail!("`{}` is not in the glossary. {hint}`gputrace explain` lists every term", text::elide(word, 60));
    }
    Ok(ignore_closed_pipe(io::stdout().write_all(if page.is_empty() { index() } else { page }.as_bytes()))?)
}

/// Each table of this name, and what a column of this name means in the tables that say so themselves.
fn in_tables(word: &str) -> [Vec<String>; 2] {
    let is_it = |name: &str| !name.is_empty() && glossary::is_same_word(name, word);
    let (mut columns, mut tables) = (Vec::new(), Vec::new());
    for table in TABLES {
        let About { key, title, short_title, caption, .. } = *table.about();
        let own = table.headings().into_iter().filter(|heading| is_it(heading.text) || is_it(heading.key));
        columns.extend(
            own.filter_map(|it| Some(format!("{}, in the table {title}\n{}", it.text, paragraph(it.own_help?)))),
        );
        if [key, title].into_iter().chain(short_title).any(is_it) {
            let helps = explained(table.headings())
                .into_iter()
                .map(|(headings, help)| paragraph(&format!("{headings}: {help}")));
            let caption = if caption.is_empty() { String::new() } else { format!(" ({caption})") };
            tables.push(format!("The table {title}{caption}\n{}", helps.collect::<Vec<_>>().join("\n")));
        }
    }
    [tables, columns]
}

fn paragraph(text: &str) -> String {
    text::wrap(text, WIDTH - 2).into_iter().map(|line| format!("  {line}\n")).collect()
}

fn entry(term: &Term) -> String {
    let others = term.names.get(1..).filter(|others| !others.is_empty());
    let others = others.map(|others| format!("\n{}", paragraph(&format!("Also: {}", others.join(", ")))));
    format!("{}\n{}\n{}{}", term.name(), paragraph(term.means), paragraph(term.is_not), others.unwrap_or_default())
}

fn index() -> String {
    let topics = glossary::TOPICS.iter().map(|(topic, terms)| {
        format!("{topic}\n{}\n", paragraph(&terms.iter().map(Term::name).collect::<Vec<_>>().join(", ")))
    });
    let tables = paragraph(&TABLES.iter().map(|table| table.about().key).collect::<Vec<_>>().join(", "));
    topics.chain([format!("Tables\n{tables}\n`gputrace explain TERM` says what one means.\n")]).collect()
}
