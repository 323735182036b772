//! Packs single calls into about eight bytes each, in memory as on disk. `docs/capture-format.md` has the encoding.

use std::{fmt, sync::Arc};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, SeqAccess, Visitor},
};

use crate::{
    model::{
        FunctionId, RegionId,
        edit::{thread, time},
        saved,
    },
    symbols::StackId,
    target::ProcessId,
    topics::regions::saved::region,
};

const NESTED: u8 = 1;
const NEW_THREAD: u8 = 1 << 1;
const RETURNED: u8 = 1 << 2;
const FAILED: u8 = 1 << 3;
const SIZED: u8 = 1 << 4;
const HAS_STACK: u8 = 1 << 5;
const IN_REGION: u8 = 1 << 6;

/// One call, nested or not. Format version 1 holds it as a tuple.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "PackedCall", into = "PackedCall")]
pub struct SingleCall {
    pub process: ProcessId,
    pub thread: u32,
    pub function: FunctionId,
    pub nested: bool,
    pub start_ns: u64,
    /// The duration and the status, if the return was seen.
    pub returned: Option<(u64, i32)>,
    pub bytes: Option<u64>,
    pub stack: Option<StackId>,
    /// The innermost region that was open on its thread.
    pub region: Option<RegionId>,
}

saved! {
    SingleCall {
        process, thread as thread, function, nested, start_ns as time, returned, bytes, stack, region as region,
    }
    keep = |call, edit| edit.keeps_span(call.end_ns(), 0);
}

impl SingleCall {
    /// Returns when the call ended, or its start if the return was not seen.
    pub fn end_ns(&self) -> u64 {
        self.start_ns.saturating_add(self.returned.map_or(0, |(ns, _)| ns))
    }
}

type PackedCall = (ProcessId, u32, FunctionId, bool, u64, Option<(u64, i32)>, Option<u64>, Option<StackId>);

impl From<PackedCall> for SingleCall {
    fn from((process, thread, function, nested, start_ns, returned, bytes, stack): PackedCall) -> Self {
        Self { process, thread, function, nested, start_ns, returned, bytes, stack, region: None }
    }
}

impl From<SingleCall> for PackedCall {
    fn from(call: SingleCall) -> Self {
        (call.process, call.thread, call.function, call.nested, call.start_ns, call.returned, call.bytes, call.stack)
    }
}

/// An encoded list of single calls. A clone shares the bytes.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct PackedCalls {
    bytes: Arc<[u8]>,
    len: u64,
}

/// The previous call, which each call is delta-encoded against.
#[derive(Clone, Copy, Default)]
struct Previous {
    process: u16,
    thread: u32,
    start_ns: u64,
}

impl PackedCalls {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = SingleCall> {
        let mut reader = Reader { rest: &self.bytes, previous: Previous::default() };
        std::iter::from_fn(move || reader.call())
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (mut reader, mut len) = (Reader { rest: bytes, previous: Previous::default() }, 0);
        while !reader.rest.is_empty() {
            reader.call()?;
            len += 1;
        }
        Some(Self { bytes: bytes.into(), len })
    }
}

impl FromIterator<SingleCall> for PackedCalls {
    fn from_iter<I: IntoIterator<Item = SingleCall>>(calls: I) -> Self {
        let (mut bytes, mut len, mut previous) = (Vec::new(), 0, Previous::default());
        for call in calls {
            pack(&call, previous, &mut bytes);
            previous = Previous { process: call.process.0, thread: call.thread, start_ns: call.start_ns };
            len += 1;
        }
        Self { bytes: bytes.into(), len }
    }
}

fn pack(call: &SingleCall, previous: Previous, bytes: &mut Vec<u8>) {
    let new_thread = (call.process.0, call.thread) != (previous.process, previous.thread);
    let status = call.returned.map(|(_, status)| status).filter(|status| *status != 0);
    let flag = |bit: u8, set: bool| bit * u8::from(set);
    bytes.push(
        flag(NESTED, call.nested)
            | flag(NEW_THREAD, new_thread)
            | flag(RETURNED, call.returned.is_some())
            | flag(FAILED, status.is_some())
            | flag(SIZED, call.bytes.is_some())
            | flag(HAS_STACK, call.stack.is_some())
            | flag(IN_REGION, call.region.is_some()),
    );
    let step = call.start_ns.wrapping_sub(previous.start_ns).cast_signed();
    let numbers = [
        new_thread.then_some(call.process.0.into()),
        new_thread.then_some(call.thread.into()),
        Some(call.function.0.into()),
        Some(((step << 1) ^ (step >> 63)).cast_unsigned()),
        call.returned.map(|(ns, _)| ns),
        status.map(|status| status.cast_unsigned().into()),
        call.bytes,
        call.stack.map(|stack| stack.0.into()),
        call.region.map(|region| region.0.into()),
    ];
    numbers.into_iter().flatten().for_each(|number| prost::encoding::encode_varint(number, bytes));
}

struct Reader<'a> {
    rest: &'a [u8],
    previous: Previous,
}

impl Reader<'_> {
    #[inline]
    fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        prost::encoding::decode_varint(&mut self.rest).ok()?.try_into().ok()
    }

    #[inline]
    fn call(&mut self) -> Option<SingleCall> {
        let flags = *self.rest.split_off_first().filter(|flags| **flags < IN_REGION << 1)?;
        let has = |bit: u8| flags & bit != 0;
        if has(NEW_THREAD) {
            (self.previous.process, self.previous.thread) = (self.number()?, self.number()?);
        }
        let (function, step): (u16, u64) = (self.number()?, self.number()?);
        self.previous.start_ns = self.previous.start_ns.wrapping_add((step >> 1) ^ (step & 1).wrapping_neg());
        let ns = if has(RETURNED) { Some(self.number()?) } else { None };
        let status = if has(FAILED) { self.number::<u32>()?.cast_signed() } else { 0 };
        Some(SingleCall {
            process: ProcessId(self.previous.process),
            thread: self.previous.thread,
            function: FunctionId(function),
            nested: has(NESTED),
            start_ns: self.previous.start_ns,
            returned: ns.map(|ns| (ns, status)),
            bytes: if has(SIZED) { Some(self.number()?) } else { None },
            stack: if has(HAS_STACK) { Some(StackId(self.number()?)) } else { None },
            region: if has(IN_REGION) { Some(RegionId(self.number()?)) } else { None },
        })
    }
}

impl fmt::Debug for PackedCalls {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.iter()).finish()
    }
}

impl Serialize for PackedCalls {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.bytes)
    }
}

impl<'de> Deserialize<'de> for PackedCalls {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(CallsVisitor)
    }
}

/// Reads packed bytes, or the list of tuples that format version 1 has.
struct CallsVisitor;

impl<'de> Visitor<'de> for CallsVisitor {
    type Value = PackedCalls;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("packed calls")
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<PackedCalls, E> {
        PackedCalls::from_bytes(bytes).ok_or_else(|| E::custom("a packed call is malformed"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut calls: A) -> Result<PackedCalls, A::Error> {
        std::iter::from_fn(|| calls.next_element::<SingleCall>().transpose()).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn calls() -> impl Strategy<Value = Vec<SingleCall>> {
        let thread = prop_oneof![Just((0u16, 0u32)), any::<(u16, u32)>()];
        let returned = prop::option::of((any::<u64>(), prop_oneof![Just(0), any::<i32>()]));
        let call = (thread, returned, any::<(u16, bool, u64, Option<u64>, Option<u32>, Option<u16>)>()).prop_map(
            |((process, thread), returned, (function, nested, start_ns, bytes, stack, region))| {
                let (process, function, stack) = (ProcessId(process), FunctionId(function), stack.map(StackId));
                let call = SingleCall::from((process, thread, function, nested, start_ns, returned, bytes, stack));
                SingleCall { region: region.map(RegionId), ..call }
            },
        );
        prop::collection::vec(call, 0..12)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

        #[test]
        fn any_calls_come_back_from_either_form(calls in calls()) {
            let packed: PackedCalls = calls.iter().copied().collect();
            let tuples: Vec<_> = calls.iter().map(|call| SingleCall { region: None, ..*call }).collect();
            for (saved, calls) in [(rmp_serde::to_vec(&packed).unwrap(), calls), (rmp_serde::to_vec(&tuples).unwrap(), tuples)] {
                let read: PackedCalls = rmp_serde::from_slice(&saved).unwrap();
                prop_assert_eq!(read.len(), calls.len() as u64);
                prop_assert_eq!(&read.iter().collect::<Vec<_>>(), &calls);
            }
        }

        #[test]
        fn bytes_that_end_inside_a_call_are_refused(calls in calls()) {
            let packed: PackedCalls = calls.iter().copied().collect();
            let whole = (0..=packed.bytes.len()).filter_map(|end| PackedCalls::from_bytes(&packed.bytes[..end]));
            prop_assert!(whole.map(|start| start.len()).eq(0..=packed.len()));
        }
    }

    #[test]
    fn a_typical_call_takes_ten_bytes_or_fewer() {
        let call =
            |at: u64| (ProcessId(0), 77, FunctionId(9), false, at * 5000, Some((900, 0)), Some(4096), None).into();
        assert!((0..1000).map(call).collect::<PackedCalls>().bytes.len() <= 10_000);
    }
}
