//! Raises findings for calls that ran out of memory, and for frees that CUDA refused.

use crate::{
    probes::api::Space,
    report::{Case, Cause, Diagnosis, Finding, FindingKind, OutOfMemory, Stack, Stake},
    text::bytes,
};

/// Reports the latest failure, since an allocator may have recovered from the earlier ones.
pub(crate) fn out_of_memory(case: &mut Case) -> Option<Finding> {
    let row = case.report.out_of_memory.first()?;
    if let Some(diagnosis) = &row.diagnosis {
        return Some(of_pytorch(case, row, diagnosis));
    }
    let message = format!("{}{}.", row.headline(), case.in_pid(row.failures.pid));
    let mut evidence = format!("It failed in {}.", row.failures.when_text());
    if let Some(holder) = row.holders.first() {
        evidence += &format!(" {} held the most, {}.", holder.origin.place_text(), bytes(holder.bytes));
    }
    let process = case.recording.meta.processes.iter().find(|(_, it)| Some(it.pid) == row.failures.pid);
    let cached =
        process.and_then(|(id, _)| case.cache_free_bytes(*id, row.device)).filter(|_| row.space == Space::Device);
    let advice = match cached.filter(|free| row.requested_bytes.is_some_and(|requested| *free >= requested)) {
        Some(free) => format!(
            "PyTorch's cache has {} free that others cannot use. Call torch.cuda.empty_cache() before this call.",
            bytes(free)
        ),
        None => "Ask for less, or free what the largest holders keep. Other processes and the reserves of pools take \
                 memory too, and a caching allocator may have recovered by emptying its cache."
            .into(),
    };
    let stake = Stake::Bytes(row.requested_bytes.unwrap_or(row.live_bytes));
    let finding = Finding::new(FindingKind::OutOfMemory, stake, message, evidence, advice);
    Some(finding.at(row.failures.pid, row.failures.stack.clone()))
}

/// Explains a failure of PyTorch's allocator. It has emptied its cache before it fails, so `empty_cache()` is never the
/// cure.
fn of_pytorch(case: &Case, row: &OutOfMemory, diagnosis: &Diagnosis) -> Finding {
    let free = bytes(diagnosis.reserved_bytes.saturating_sub(diagnosis.allocated_bytes));
    let before = bytes(diagnosis.allocated_before_bytes);
    let blamed = diagnosis.culprit_text().zip(diagnosis.culprit_bytes.map(bytes));
    let is_requester = diagnosis.culprit == row.failures.place && diagnosis.culprit_bytes == row.requested_bytes;
    let cause = match (diagnosis.cause, blamed) {
        (Cause::Fragmentation, Some((line, stranded))) => format!(
            "It is fragmentation: {free} is free in the cache but not in one piece, and tensors that {line} keeps \
             strand {stranded} of that"
        ),
        (Cause::Fragmentation, None) => {
            format!("It is fragmentation: {free} is free in the cache but not in one piece")
        }
        (Cause::Leak, Some((line, held))) => format!("It is a leak: tensors from {line} had grown to {held}"),
        (Cause::Leak, None) => "It is a leak: tensors kept growing".into(),
        (Cause::Peak, Some((line, _))) if is_requester => format!("It is a peak: {line} asks for more than is left"),
        (Cause::Peak, Some((line, held))) => format!("It is a peak, in which {line} holds the most, {held}"),
        (Cause::Peak, None) => "It is a peak".into(),
        (Cause::Unknown, Some((line, held))) => {
            format!("Tensors from {line} piled up to {held} in under 2 s, too fast to tell a leak from a peak")
        }
        (Cause::Unknown, None) => format!("The cause is unknown, as {before} is in tensors from before the attach"),
    };
    let message = format!("{}{}. {cause}.", row.headline(), case.in_pid(row.failures.pid));
    let requester = row
        .failures
        .stack
        .as_deref()
        .and_then(Stack::place)
        .map(|frame| format!(", at {}", frame.brief()))
        .unwrap_or_default();
    let holders = row.holders.iter().take(3).map(|it| format!("{} at {}", bytes(it.bytes), it.origin.place_text()));
    let earlier = (diagnosis.allocated_before_bytes != 0).then(|| format!("{before} from before the attach"));
    let held: Vec<_> = holders.chain(earlier).collect();
    let held = if held.is_empty() { "none".into() } else { held.join(", ") };
    let evidence = format!("It failed in {}{requester}. Tensors then: {held}.", row.failures.when_text());
    let advice = match diagnosis.cause {
        Cause::Fragmentation if diagnosis.expandable_segments => {
            "The free memory is in pieces between live tensors, or belongs to another stream or to a CUDA graph's pool. \
             Allocate what lives long first, or use fewer streams and graph pools."
        }
        Cause::Fragmentation => {
            "Run with PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or allocate the tensors that live long before \
             the large ones that come and go."
        }
        Cause::Leak => {
            "Find what keeps the results of that line, and drop them or keep .item() or a .cpu() copy in their place. \
             If they are all needed at once, as when a model is loaded, they do not fit on this GPU."
        }
        Cause::Peak => {
            "Use a smaller batch or shorter sequences, activation checkpointing or lower precision, or torch.no_grad() \
             where no gradient is needed. Other processes on the GPU take memory too."
        }
        Cause::Unknown if diagnosis.culprit_bytes.is_some() => {
            "If a loop keeps the results of that line, drop them. If they are all needed at once, make them smaller."
        }
        Cause::Unknown => "Attach earlier, or start the job under `gputrace run`, to see which lines allocate them.",
    };
    let kind =
        if diagnosis.cause == Cause::Fragmentation { FindingKind::Fragmentation } else { FindingKind::OutOfMemory };
    let stake = Stake::Bytes(diagnosis.reserved_bytes.saturating_add(row.requested_bytes.unwrap_or(0)));
    Finding::new(kind, stake, message, evidence, advice).at(row.failures.pid, diagnosis.culprit_stack.clone())
}

/// Reports the first refused free whose block is known. If the free has no stack, the block's is shown.
pub(crate) fn bad_free(case: &mut Case) -> Option<Finding> {
    let known = case.report.bad_frees.iter().find_map(|row| Some((row, row.block.as_ref()?, row.bytes?)));
    let (row, block, size) = known?;
    let message = format!("{}{}.", row.headline(), case.in_pid(row.failures.pid));
    let evidence = format!("CUDA refused it in {}.", row.failures.when_text());
    let advice = "Free each block once, by the address and with the function that match its allocation. A second free \
                  that comes after the address is reused takes another block.";
    let finding = Finding::new(FindingKind::BadFree, Stake::Bytes(size), message, evidence, advice);
    Some(finding.at(row.failures.pid, row.failures.stack.clone().or_else(|| block.stack.clone())))
}
