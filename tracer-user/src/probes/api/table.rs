//! The builder with which a library lists its functions.

use gputrace_ebpf::plan::slot::{DST, SRC, STREAM};

use super::{Argument, Kind, arguments::member, layouts::Layout};

/// A fact about a function that neither its kind nor its arguments tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trait {
    /// It queues its work on a stream and returns.
    Queued,
    /// It takes a stream, in an argument that differs between versions of the library and so is not read.
    UnreadStream,
    /// Its stream slot holds a graph, to which it adds a node.
    AddsNode,
    /// It does nothing but wait for a device or a stream.
    Waits,
    /// It does nothing but wait for events.
    WaitsForEvents,
    /// The image that it loads becomes a library, and not a module.
    LoadsLibrary,
    /// The CUDA runtime calls it as the process exits.
    TearsDown,
    /// Only compiler-generated code calls it.
    Internal,
    /// It only passes its arguments on to the function of its documented name.
    Forwarder,
    /// It returns no status.
    Void,
}

/// One function, as its library declares it.
#[derive(Clone)]
pub(super) struct Function {
    pub symbol: &'static str,
    pub kind: Kind,
    pub arguments: Vec<Argument>,
    pub traits: Vec<Trait>,
    pub expected_errors: &'static [i32],
}

/// [`Self::row`] begins a line of the table, and the other methods add to the latest line.
#[derive(Default)]
pub(super) struct Table {
    pub functions: Vec<Function>,
    line_start: usize,
}

impl Table {
    /// Takes symbols separated by spaces, and the kind and arguments that they share.
    pub fn row(&mut self, symbols: &'static str, kind: Kind, arguments: &[Argument]) -> &mut Self {
        self.line_start = self.functions.len();
        let shared = Function { symbol: "", kind, arguments: arguments.into(), traits: vec![], expected_errors: &[] };
        self.functions.extend(symbols.split_whitespace().map(|symbol| Function { symbol, ..shared.clone() }));
        self
    }

    pub fn with(&mut self, fact: Trait) -> &mut Self {
        self.line().iter_mut().for_each(|function| function.traits.push(fact));
        self
    }

    /// Names the error codes with which these functions answer a question, so that healthy programs get them too.
    pub fn expecting(&mut self, errors: &'static [i32]) -> &mut Self {
        self.line().iter_mut().for_each(|function| function.expected_errors = errors);
        self
    }

    /// Adds the forms of a copy or a memset that queue their work. Only these take the line's stream argument.
    pub fn and_queued(&mut self, symbols: &'static str) -> &mut Self {
        let queued = Function { traits: vec![Trait::Queued], ..self.line()[0].clone() };
        self.functions.extend(symbols.split_whitespace().map(|symbol| Function { symbol, ..queued.clone() }));
        self
    }

    /// Adds the unsuffixed forerunner of each `_v2` function of the CUDA driver. Its sizes and device pointers have
    /// 32 bits.
    pub fn and_legacy(&mut self) {
        for mut function in self.line().to_vec() {
            let Some(symbol) = function.symbol.strip_suffix("_v2") else { continue };
            // The ends of a copy are left out, because which of them has 32 bits varies.
            function.arguments.retain(|it| !matches!((function.kind, it.fetch.slot), (Kind::Copy(_), DST | SRC)));
            function.arguments.iter_mut().filter(|it| it.fetch.slot != STREAM).for_each(|it| *it = it.narrow());
            self.functions.push(Function { symbol, ..function });
        }
    }

    fn line(&mut self) -> &mut [Function] {
        &mut self.functions[self.line_start..]
    }
}

/// A struct passed by pointer, and further arguments.
pub(super) fn pointed_to(word: u8, layout: Layout, rest: &[Argument]) -> Vec<Argument> {
    layout.iter().map(|(slot, at)| member(*slot, word, *at)).chain(rest.iter().copied()).collect()
}
