//! Compiles a row of the API table into a `Plan`, which tells the BPF programs what to read on each call.

use gputrace_ebpf::plan::{Fetch, Plan, REGISTER_WORDS, SLOTS, family, returns, slot};

use super::{
    Kind, Library, NodeParams, Route, arguments,
    table::{Function, Trait},
};

pub(super) fn compile(function: &Function, library: &Library) -> Plan {
    let (kind, arguments) = (function.kind, &function.arguments[..]);
    let mut plan: Plan = bytemuck::Zeroable::zeroed();
    for (fetch, argument) in plan.fetches.iter_mut().zip(arguments) {
        *fetch = argument.fetch;
        plan.slots |= 1 << fetch.slot;
        plan.deferred |= u16::from(matches!(fetch.mode, Fetch::OUT | Fetch::EACH | Fetch::RESULT)) << fetch.slot;
        plan.slot_count = plan.slot_count.max(fetch.slot + 1);
        let stack_words = (fetch.word + 1).saturating_sub(REGISTER_WORDS as u8);
        plan.stack_words = plan.stack_words.max(stack_words);
        plan.stacked |= u16::from(stack_words != 0) << fetch.slot;
        plan.fields |= u16::from(fetch.mode == Fetch::FIELD) << fetch.slot;
    }
    (plan.struct_bytes, plan.first_field) = arguments::one_struct(arguments).unwrap_or_default();
    plan.fetch_count = arguments.len().min(SLOTS) as u8;
    let has = |slot: u8| plan.slots & 1 << slot != 0;
    plan.flags = match kind {
        Kind::Copy(_) if has(slot::COUNT) => Plan::BATCH,
        Kind::Copy(Route::Fixed(_)) => 0,
        Kind::Copy(_) | Kind::Node(_, NodeParams::Copy(_)) => Plan::UNIFIED,
        Kind::LookUp => Plan::NAME,
        Kind::OpenClKernel(_) if has(slot::NAMED_BY) => Plan::NAME,
        Kind::LoadImage if has(slot::NAMED_BY) => Plan::NAME,
        Kind::Launch | Kind::Poll => Plan::OUTER_ONLY,
        Kind::HeapAlloc if has(slot::OLD) => Plan::MOVES,
        _ => 0,
    };
    plan.unit_bytes = match kind {
        Kind::Alloc(_) | Kind::AllocPooled if !has(slot::PITCH) => 1,
        Kind::Copy(Route::MemoryTypes) => 1,
        Kind::Copy(_) if !has(slot::COUNT) && !has(slot::DST_ARRAY) => 1,
        Kind::AllocCounted if has(slot::WIDTH) => 1,
        Kind::Fill(unit) => unit,
        Kind::HeapAlloc | Kind::New | Kind::HostCopy => 1,
        _ => 0,
    };
    let own = library.family;
    (plan.family, plan.opens) = match kind {
        Kind::Alloc(_) | Kind::AllocPooled | Kind::AllocArray => (own, own | family::ALLOCATING),
        Kind::AllocCounted | Kind::HeapAlloc => (own, own | family::ALLOCATING),
        Kind::New => (family::NEW, family::NEW | family::ALLOCATING),
        Kind::HostCopy => (family::COPY, family::COPY),
        Kind::Map => (family::ALLOCATING, 0),
        Kind::Tensor => (own, 0),
        Kind::TensorFailure | Kind::HeapHelper => (0, 0),
        _ => (own, own),
    };
    plan.returns = match kind {
        _ if arguments.iter().any(|argument| argument.fetch.mode == Fetch::RESULT) => library.results,
        _ if function.traits.contains(&Trait::Void) => returns::NOTHING,
        Kind::HostCopy | Kind::Region(_) => returns::NOTHING,
        _ => returns::STATUS,
    };
    plan
}
