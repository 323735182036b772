//! Writes a trace a packet at a time. Perfetto sorts the events, so they may come in any order.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::schema::{self, DebugAnnotation, Interned, InternedData, TracePacket, TrackDescriptor, TrackEvent};
use crate::text;

const FLUSH_BYTES: usize = 256 << 10;
/// Perfetto's times are signed.
const MAX_NS: u64 = i64::MAX as u64;

#[derive(Clone, Copy)]
pub struct Track(pub u64);

/// The tables of interned strings. A string is sent once for a table, and events then refer to it by number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Table {
    Category,
    Name,
    Key,
    Value,
}

/// An event's interned category and name.
#[derive(Clone, Copy)]
pub struct Title {
    category: u64,
    name: u64,
}

#[derive(Clone, Copy)]
pub enum Value {
    Unsigned(u64),
    Signed(i64),
    /// A string that was interned in [`Table::Value`].
    Text(u64),
}

pub struct Trace<'a> {
    output: &'a mut dyn Write,
    buffer: Vec<u8>,
    tracks: u64,
    interned: FxHashMap<(Table, String), u64>,
    /// The arguments and flows that the next slice gets.
    arguments: Vec<DebugAnnotation>,
    flows: Vec<u64>,
}

impl<'a> Trace<'a> {
    pub fn new(output: &'a mut dyn Write) -> Self {
        let (buffer, tracks, interned, arguments, flows) = Default::default();
        let mut trace = Self { output, buffer, tracks, interned, arguments, flows };
        trace.packet(&mut TracePacket { sequence_flags: schema::STATE_CLEARED, ..TracePacket::default() });
        trace
    }

    fn packet(&mut self, packet: &mut TracePacket) {
        packet.trusted_packet_sequence_id = 1;
        prost::encoding::message::encode(schema::PACKET, packet, &mut self.buffer);
    }

    pub fn track(&mut self, descriptor: TrackDescriptor) -> Track {
        self.tracks += 1;
        let name = text::printable(&descriptor.name).into_owned();
        let descriptor = Box::new(TrackDescriptor { uuid: self.tracks, name, ..descriptor });
        self.packet(&mut TracePacket { track_descriptor: Some(descriptor), ..TracePacket::default() });
        Track(self.tracks)
    }

    pub fn named_track(&mut self, name: &str, parent: Option<Track>) -> Track {
        let parent_uuid = parent.map_or(0, |parent| parent.0);
        self.track(TrackDescriptor { name: name.into(), parent_uuid, ..TrackDescriptor::default() })
    }

    pub fn intern(&mut self, table: Table, text: &str) -> u64 {
        let (text, next) = (text::printable(text).into_owned(), self.interned.len() as u64 + 1);
        let iid = *self.interned.entry((table, text.clone())).or_insert(next);
        if iid == next {
            let mut data = Box::<InternedData>::default();
            match table {
                Table::Category => &mut data.event_categories,
                Table::Name => &mut data.event_names,
                Table::Key => &mut data.debug_annotation_names,
                Table::Value => &mut data.debug_annotation_string_values,
            }
            .push(Interned { iid, text });
            self.packet(&mut TracePacket { interned_data: Some(data), ..TracePacket::default() });
        }
        iid
    }

    pub fn title(&mut self, category: &str, name: &str) -> Title {
        Title { category: self.intern(Table::Category, category), name: self.intern(Table::Name, name) }
    }

    /// Gives the next slice an argument. `key` is from [`Table::Key`].
    pub fn argument(&mut self, key: u64, value: Value) {
        let none = DebugAnnotation { name_iid: key, ..DebugAnnotation::default() };
        self.arguments.push(match value {
            Value::Unsigned(number) => DebugAnnotation { uint_value: Some(number), ..none },
            Value::Signed(number) => DebugAnnotation { int_value: Some(number), ..none },
            Value::Text(iid) => DebugAnnotation { string_value_iid: Some(iid), ..none },
        });
    }

    /// Gives the next slice a flow. An arrow joins the slices that have the same id, in the order of their starts.
    pub fn flow(&mut self, id: u64) {
        self.flows.push(id);
    }

    /// Writes a slice, or an instant if there is no end. The slices of a track must nest.
    pub fn slice(&mut self, track: Track, title: Title, start_ns: u64, end_ns: Option<u64>) -> io::Result<()> {
        let begin = TrackEvent {
            kind: if end_ns.is_some() { schema::SLICE_BEGIN } else { schema::INSTANT },
            category_iid: title.category,
            name_iid: title.name,
            debug_annotations: std::mem::take(&mut self.arguments),
            flow_ids: std::mem::take(&mut self.flows),
            ..TrackEvent::default()
        };
        self.event(track, start_ns, begin)?;
        let end = || TrackEvent { kind: schema::SLICE_END, ..TrackEvent::default() };
        end_ns.map_or(Ok(()), |end_ns| self.event(track, end_ns.max(start_ns), end()))
    }

    pub fn counter(&mut self, track: Track, at_ns: u64, value: f64) -> io::Result<()> {
        let event = TrackEvent { kind: schema::COUNTER, double_counter_value: Some(value), ..TrackEvent::default() };
        self.event(track, at_ns, event)
    }

    fn event(&mut self, track: Track, at_ns: u64, event: TrackEvent) -> io::Result<()> {
        let sequence_flags = if event.name_iid == 0 { 0 } else { schema::NEEDS_STATE };
        let (timestamp, track_event) = (Some(at_ns.min(MAX_NS)), Some(TrackEvent { track_uuid: track.0, ..event }));
        let mut packet = TracePacket { timestamp, track_event, sequence_flags, ..TracePacket::default() };
        self.packet(&mut packet);
        if let Some(event) = packet.track_event.filter(|event| event.debug_annotations.capacity() > 0) {
            self.arguments = event.debug_annotations;
            self.arguments.clear();
        }
        if self.buffer.len() < FLUSH_BYTES { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.output.write_all(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[derive(Message)]
    struct Packets {
        #[prost(message, repeated, tag = "1")]
        all: Vec<TracePacket>,
    }

    #[test]
    fn only_the_packets_that_refer_to_interned_names_say_that_they_need_them() {
        let mut bytes = Vec::new();
        let mut trace = Trace::new(&mut bytes);
        let title = trace.title("category", "name");
        trace.slice(Track(1), title, 5, Some(9)).unwrap();
        trace.flush().unwrap();
        let flags: Vec<_> = Packets::decode(&bytes[..]).unwrap().all.iter().map(|it| it.sequence_flags).collect();
        // The start of the sequence, two names, and the two ends of the slice.
        assert_eq!(flags, [1, 0, 0, 2, 0]);
    }
}
