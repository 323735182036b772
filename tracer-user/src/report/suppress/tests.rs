use proptest::prelude::*;

use super::{
    file::decode,
    matcher::{Pattern, wild},
    *,
};
use crate::{
    model,
    report::{Report, fixture::*},
};

fn leak_rule(lines: &str) -> String {
    format!("{{\nname\nMemcheck:Leak\n{}\n}}\n", lines.replace(' ', "\n"))
}

/// Whether the rules in `text` hide a definitely lost block from `malloc`. A frame's symbol follows its function.
fn hides(text: &str, frames: &[&str]) -> bool {
    let mut recording = host();
    add_heap_site(&mut recording, frames, 1, 8).classes = [(model::Class::Definite, amount(1, 8))].into();
    for frame in recording.tables.locations.values_mut().flat_map(|location| &mut location.frames) {
        if let Some((function, symbol)) = frame.function.clone().as_deref().and_then(|name| name.split_once('=')) {
            (frame.function, frame.symbol) = (Some(function.into()), Some(symbol.into()));
        }
    }
    let suppressions = Suppressions {
        rules: parse::rules(&decode(text.as_bytes()), "f").unwrap().into(),
        no_built_in: true,
        ..Suppressions::default()
    };
    let report = Report::suppressing(&recording, &suppressions);
    assert_eq!(report.leaks.len() + report.suppressed.len(), 1);
    report.leaks.is_empty()
}

#[test]
fn rules_match_as_valgrind_would() {
    let frames = [
        "libstdc++.so.6|operator new(unsigned long)=_Znwm",
        "libv.so",
        "libv.so|v::open(int)=_ZN1v4openEi|/src/v.cc|7",
        "app|main",
        "libc.so.6|__libc_start_main_impl",
    ];
    for (lines, expected) in [
        ("fun:_Znwm obj:/opt/libv.so fun:_ZN1v4openEi fun:main fun:__libc_start_main@@GLIBC_2.34", true),
        ("fun:_Znam fun:* fun:v::open", true),
        ("fun:malloc ... src:v.cc:7", true),
        ("obj:*/vgpreload_memcheck-* obj:libv.s?", true),
        ("match-leak-kinds:definite,possible ... fun:main", true),
        ("match-leak-kinds:reachable ... fun:main", false),
        ("fun:calloc ...", false),
        ("fun:main", false),
        ("fun:_Znwm fun:_ZN1v4openEi", false),
        ("... src:v.cc:8", false),
        ("... src:v.cc:0", true),
        ("src:vg_replace_malloc.c ... fun:main", true),
        // A frame without a source file matches no `src:`.
        ("... fun:v::open src:*", false),
        ("match-leak-kinds:definite, ... fun:main", true),
    ] {
        assert_eq!(hides(&leak_rule(lines), &frames), expected, "{lines}");
    }
}

#[test]
fn a_cuda_function_matches_under_each_of_its_symbols() {
    for (allocator, symbol, expected) in [
        ("cuMemAlloc", "cuMemAlloc", true),
        ("cuMemAlloc", "cuMemAlloc_v2", true),
        ("cuMemAlloc", "cuMemAlloc_v*", true),
        ("cuMemAllocPitch", "cuMemAllocPitch_v2", true),
        ("cudaMallocAsync", "cudaMallocAsync_ptsz", true),
        ("cuMemAlloc", "cuMemAllocPitch_v2", false),
        ("cuMemAlloc", "cuMemAlloc_v9", false),
    ] {
        let matches = matcher::Subject::new(allocator, &[]).matches(&[Pattern::Function(symbol.into())]);
        assert_eq!(matches, expected, "{symbol}");
    }
}

#[test]
fn a_syntax_error_names_the_line_and_the_fix() {
    for (text, start, fix) in [
        ("\n\nleak:foo", "f:3: ", "Start each"),
        ("{\nname\nMemcheck:Leak\nfun:a\n", "f:1: ", "Add }"),
        ("{\nMemcheck:Leak\nfun:a\n}", "f:3: ", "a name"),
        (&leak_rule("fun:a fn:b"), "f:5: ", "fun:NAME"),
        (&leak_rule("match-leak-kinds:lost fun:a"), "f:4: ", "definite"),
        (&leak_rule("..."), "f:1: ", "fun:malloc"),
    ] {
        let error = parse::rules(text, "f").unwrap_err().to_string();
        assert!(error.starts_with(start) && error.contains(fix), "{error}");
    }
}

#[test]
fn wildcards_do_not_multiply() {
    assert!(!wild(&format!("{}b", "*a".repeat(100)), &"a".repeat(1000)));
    assert!(!hides(&leak_rule(&format!("{}fun:b", "... fun:a ".repeat(100))), &["app|a"; 250]));
}

/// The definition, by trying every split. `*` is any run of items, and `?` any one.
fn by_definition(glob: &[u8], text: &[u8], whole: bool) -> bool {
    match glob {
        [] => text.is_empty() || !whole,
        [b'*', rest @ ..] => (0..=text.len()).any(|skip| by_definition(rest, &text[skip..], whole)),
        [first, rest @ ..] => {
            text.first().is_some_and(|found| [*found, b'?'].contains(first)) && by_definition(rest, &text[1..], whole)
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn globs_follow_their_definition(glob in "[ab*?]{0,6}", text in "[ab]{0,6}") {
        prop_assert_eq!(wild(&glob, &text), by_definition(glob.as_bytes(), text.as_bytes(), true));
    }

    #[test]
    fn rules_follow_their_definition_in_any_layout(
        glob in "[ab*?]{0,6}", stack in "[ab]{0,6}", start in "\u{feff}?", end in "[ \t]?\r?\n(\n|# note\n)? {0,3}",
    ) {
        let lines = glob.chars().map(|item| if item == '*' { " ...".into() } else { format!(" fun:{item}") });
        let rule = leak_rule(&format!("fun:malloc{}", lines.collect::<String>()));
        let text = start + &format!("{{\nother\nMemcheck:Param\nwrite(buf)\nfun:*\n}}\n{rule}").replace('\n', &end);
        let frames: Vec<_> = stack.chars().map(|name| format!("app|{name}")).collect();
        let frames: Vec<_> = frames.iter().map(String::as_str).collect();
        prop_assert_eq!(hides(&text, &frames), by_definition(glob.as_bytes(), stack.as_bytes(), false));
    }

    #[test]
    fn no_text_panics_the_parser(text in "((\\{|\\}|Memcheck:Leak|(fun|src|match-leak-kinds):\\PC{0,4}|\\PC{0,4})\n){0,12}") {
        let _ = parse::rules(&text, "f");
    }
}

#[test]
fn a_file_loads_the_same_however_it_was_saved() {
    let clean = leak_rule("match-leak-kinds:definite fun:malloc ... obj:*/größe.so").repeat(2);
    let file = tempfile::NamedTempFile::new().unwrap();
    let load = |bytes: &[u8]| {
        std::fs::write(&file, bytes).unwrap();
        let loaded = Suppressions::load(&[file.path().into()], true).unwrap();
        loaded.rules.iter().map(|rule| (rule.name.clone(), rule.kinds.clone(), rule.frames.clone())).collect::<Vec<_>>()
    };
    let expected = load(clean.as_bytes());
    assert_eq!(expected.len(), 2);
    for ending in ["\n", "\r\n", "\r", " \t\r\n\r\n\u{a0}\n"] {
        for opening in ["{", "\u{feff}{", "\u{feff}\n{"] {
            let text = clean.replace('\n', ending).replace('{', opening);
            let wide = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<_>>();
            assert_eq!(load(text.trim_end().as_bytes()), expected, "{text:?}");
            for bytes in [wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
                if text.starts_with('\u{feff}') {
                    assert_eq!(load(&bytes), expected, "{text:?}");
                } else {
                    let refusal = parse::rules(&file::decode(&bytes), "rules").unwrap_err().to_string();
                    assert!(refusal.contains("with a byte-order mark"), "{refusal}");
                }
            }
        }
    }
}
