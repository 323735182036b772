//! Fetches a call's arguments as its plan directs.

use gputrace_ebpf::{
    control::Counter,
    plan::{Fetch, MAX_BATCH, Plan, REGISTER_WORDS, SLOTS, UNIFIED, WORDS, slot},
    record::{Call, Header, Name, kind},
    unwind::RETURN_ADDRESS_BYTES,
};

use crate::{kernel, once::once, output, repeat::repeat, thread::Window};

/// Reads a call's first `count` stack arguments into their places in `words`, and returns the word at `sp`. Where that is
/// the return address, it lies just below them, so it overwrites the place of the last register argument.
#[inline(always)]
pub fn read_stack(words: &mut Window, sp: u64, count: u8) -> Option<u64> {
    const FIRST: usize = REGISTER_WORDS - RETURN_ADDRESS_BYTES as usize / 8;
    let stack = words[FIRST..].first_chunk_mut::<{ WORDS - FIRST }>()?;
    kernel::read_user_prefix(stack, RETURN_ADDRESS_BYTES + 8 * u64::from(count), sp).then(|| stack[0])
}

/// Fills the call's slots on entry. `words` must already have the stack arguments, from [`read_stack`].
#[inline(always)]
pub fn on_entry(registers: &[u64; REGISTER_WORDS], plan: &Plan, call: &mut Call, words: &mut Window) {
    words[..REGISTER_WORDS].copy_from_slice(registers);
    for_each_fetch(
        plan,
        #[inline(always)]
        |fetch| {
            let word = words[kernel::opaque(fetch.word.into()) as usize % WORDS];
            let value = if fetch.mode == Fetch::VALUE { fetch.bits(word, fetch.shift) } else { word };
            store(call, fetch, Some(value), 0);
        },
    );
    call.present = plan.slots & !plan.fields;
    if plan.fields != 0 {
        fetch_fields(plan, call, words);
    }
}

/// Completes a call's record, on its return or, without a return probe, at once.
#[inline(always)]
pub fn on_finish(plan: &Plan, call: &mut Call, scratch: &mut Window) {
    // A constant struct may lie on a page that nothing had touched on entry. The call itself has read it by now.
    if plan.fields & !call.present != 0 && !skips_arguments(plan, call) {
        fetch_fields(plan, call, scratch);
    }
    if plan.flags & !Plan::OUTER_ONLY != 0 && !call.has(Call::NESTED) {
        send_extras(plan, call);
    }
    if plan.deferred == 0 {
        return;
    }
    if !call.has(Call::RETURNED) || call.status != 0 || plan.flags & Plan::BATCH != 0 {
        call.present &= !plan.deferred;
        return;
    }
    for_each_fetch(plan, |fetch| {
        if fetch.mode == Fetch::OUT {
            // A result that is not wanted has a null pointer, and reading through that would cost a page fault.
            let wanted = pointer(call, fetch.slot).filter(|pointer| *pointer != 0);
            store(call, fetch, wanted.and_then(|pointer| load(fetch, pointer)), 0);
        }
    });
}

#[inline(always)]
pub fn skips_arguments(plan: &Plan, call: &Call) -> bool {
    plan.flags & Plan::OUTER_ONLY != 0 && call.has(Call::NESTED)
}

once!(fn fetch_fields(plan: &Plan, call: &mut Call, scratch: &mut Window) = fetch_missing);

/// Reads the struct members that have not been read yet. Until then, the slot of each holds the struct's pointer.
#[inline(always)]
fn fetch_missing(plan: &Plan, call: &mut Call, scratch: &mut Window) {
    let missing = plan.fields & !call.present;
    let whole = plan.struct_bytes != 0
        && missing == plan.fields
        && pointer(call, plan.first_field)
            .is_some_and(|at| kernel::read_user_prefix(scratch, plan.struct_bytes.into(), at));
    call.present |= missing;
    for_each_fetch(plan, |fetch| {
        if missing & 1 << (fetch.slot % 16) != 0 {
            let at = pointer(call, fetch.slot).unwrap_or(0);
            let word = scratch[kernel::opaque((fetch.offset / 8).into()) as usize % scratch.len()];
            let value = if whole { Some(fetch.bits(word, fetch.offset as u8 % 8 * 8)) } else { load(fetch, at) };
            store(call, fetch, value, at);
        }
    });
}

once!(fn send_extras(plan: &Plan, call: &mut Call) = extras);

#[inline(always)]
fn extras(plan: &Plan, call: &mut Call) {
    if plan.flags & Plan::BATCH != 0 {
        let count = call.value(slot::COUNT).unwrap_or(0).min(MAX_BATCH.into());
        send_items(count as u32, plan, call);
    } else if plan.flags & Plan::UNIFIED != 0 {
        note_readable(call);
    } else if plan.flags & Plan::NAME != 0 && call.status == 0 {
        let sent = output::build(|name: &mut Name| {
            name.header = Header { kind: kind::NAME, ..call.header };
            name.length = kernel::read_user_string(&mut name.text, call.slots[usize::from(slot::NAMED_BY)]);
            true
        });
        if sent.is_none() {
            output::count(Counter::Names);
        }
    }
}

repeat!(fn send_items(plan: &Plan, call: &Call) = send_item, at most MAX_BATCH);

#[inline(always)]
fn send_item(index: u32, plan: &Plan, call: &Call) -> bool {
    let sent = output::build(|item: &mut Call| {
        let flags = if index == 0 { Call::FIRST_ITEM } else { 0 };
        item.header = Header { kind: kind::BATCH_ITEM, flags, ..call.header };
        (item.row, item.present) = (call.row, plan.deferred);
        for_each_fetch(plan, |fetch| {
            if fetch.mode == Fetch::EACH {
                let step = u64::from(index) * u64::from(fetch.stride);
                let value = pointer(call, fetch.slot).and_then(|first| load(fetch, first.wrapping_add(step)));
                store(item, fetch, value, 0);
            }
        });
        note_readable(item);
        true
    });
    // User space sees that elements are missing, and reports the batch's size as unknown.
    sent.is_some()
}

/// Device memory cannot be read by the CPU, so a unified address that can is host memory. The byte read is dropped.
#[inline(always)]
fn note_readable(call: &mut Call) {
    let kind = call.value(slot::KIND).unwrap_or(UNIFIED);
    let readable = |pointer: Option<u64>| pointer.and_then(kernel::read_user::<u8>).is_some();
    if kind == UNIFIED && readable(call.value(slot::DST)) {
        call.header.flags |= Call::DST_READABLE;
    }
    if call.value(slot::SRC_KIND).unwrap_or(kind) == UNIFIED && readable(call.value(slot::SRC)) {
        call.header.flags |= Call::SRC_READABLE;
    }
}

#[inline(always)]
fn for_each_fetch(plan: &Plan, mut visit: impl FnMut(&Fetch)) {
    for index in 0..SLOTS as u64 {
        // The barrier keeps the loop rolled: unrolled, it is ten times the code to load and to keep in cache.
        let index = kernel::opaque(index) as usize;
        let Some(fetch) = plan.fetches.get(index).filter(|_| index < plan.fetch_count.into()) else { break };
        visit(fetch);
    }
}

#[inline(always)]
fn load(fetch: &Fetch, pointer: u64) -> Option<u64> {
    let address = pointer.wrapping_add(fetch.offset.into());
    if fetch.trim == 0 { kernel::read_user(address) } else { kernel::read_user::<u32>(address).map(u64::from) }
}

#[inline(always)]
fn pointer(call: &Call, slot: u8) -> Option<u64> {
    call.slots.get(kernel::opaque(slot.into()) as usize).copied()
}

/// Fills a slot. Without a value, the slot is marked as unknown, and holds `instead`.
#[inline(always)]
fn store(call: &mut Call, fetch: &Fetch, value: Option<u64>, instead: u64) {
    let Some(slot) = call.slots.get_mut(kernel::opaque(fetch.slot.into()) as usize) else { return };
    *slot = value.unwrap_or(instead);
    if value.is_none() {
        call.present &= !(1 << (fetch.slot % 16));
    }
}
