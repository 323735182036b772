//! Exports a pprof profile with the sample types of Go's heap profile, the peak, call time, and the times
//! of sampled threads. The memory space is a label.

mod schema;

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use prost::Message;
use rustc_hash::FxHashMap;

use self::schema::{Function, Label, Line, Location, Mapping, Profile, ValueType};
use super::{
    Error, Input,
    places::{Place, Places},
    signed,
};
use crate::{
    report::{Measure, Sample},
    text,
};

/// Each measure's two sample types: of its counts, and of its values with their unit.
const TYPES: [(Measure, &str, &str, &str); 8] = [
    (Measure::Outstanding, "inuse_objects", "inuse_space", "bytes"),
    (Measure::Allocated, "alloc_objects", "alloc_space", "bytes"),
    (Measure::Unfreed, "unfreed_objects", "unfreed_space", "bytes"),
    (Measure::Peak, "peak_objects", "peak_space", "bytes"),
    (Measure::Time, "calls", "call_time", "nanoseconds"),
    (Measure::Cpu, "cpu_samples", "cpu", "nanoseconds"),
    (Measure::OffCpu, "off_cpu_samples", "off_cpu", "nanoseconds"),
    (Measure::Gaps, "gap_samples", "gaps", "nanoseconds"),
];
const MAPPING: u64 = 1;

pub(super) fn write(input: &Input<'_>, output: &mut dyn Write) -> Result<(), Error> {
    let (report, space) = (input.report(), input.space()?);
    let types: Vec<_> = TYPES.into_iter().filter(|(measure, ..)| measure.is_known(report)).collect();
    let mut builder = Builder::default();
    builder.string("");
    builder.profile.default_sample_type = builder.string(types.first().ok_or(Error::NoReturns)?.2);
    let filename = builder.string(&report.subject_text());
    builder.profile.mapping.push(Mapping { id: MAPPING, filename, has_functions: true });
    builder.profile.time_nanos = input.recording.meta.run.started_unix_ns;
    builder.profile.duration_nanos = signed(report.run.elapsed_ns);

    let own = types.iter().flat_map(|(measure, ..)| measure.caveats(report));
    let memory = types.iter().filter(|(measure, ..)| !measure.is_time());
    let is_empty = space.is_some() && memory.flat_map(|(it, ..)| it.samples(report, space)).all(|it| it.value == 0);
    for caveat in input.space_caveats(is_empty).into_iter().chain(input.caveats()).chain(own) {
        let comment = builder.string(&caveat);
        if !builder.profile.comment.contains(&comment) {
            builder.profile.comment.push(comment);
        }
    }
    for (_, counts, values, unit) in &types {
        for (name, unit) in [(counts, "count"), (values, *unit)] {
            let kind = ValueType { name: builder.string(name), unit: builder.string(unit) };
            builder.profile.sample_type.push(kind);
        }
    }
    // Messages that follow one another are read as one, so the samples need not all be held.
    let (mut output, mut places) = (GzEncoder::new(output, Compression::fast()), Places::default());
    for (at, (measure, ..)) in types.iter().enumerate() {
        for sample in measure.samples(report, space) {
            let mut value = vec![0; 2 * types.len()];
            value[2 * at..][..2].copy_from_slice(&[sample.count, sample.value].map(signed));
            let location_id = places.of(&sample).into_iter().map(|index| index as u64 + 1).collect();
            let sample = schema::Sample { location_id, value, label: builder.labels(&sample) };
            output.write_all(&Profile { sample: vec![sample], ..Profile::default() }.encode_to_vec())?;
        }
    }
    places.all.iter().for_each(|place| builder.location(place));
    output.write_all(&builder.profile.encode_to_vec())?;
    output.finish()?;
    Ok(())
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: FxHashMap<String, i64>,
    /// The ids of functions, by name and file.
    functions: FxHashMap<(i64, i64), u64>,
}

impl Builder {
    fn string(&mut self, text: &str) -> i64 {
        let table = &mut self.profile.string_table;
        *self.strings.entry(text::printable(text).into_owned()).or_insert_with_key(|text| {
            table.push(text.clone());
            table.len() as i64 - 1
        })
    }

    /// Adds a location. Ids count up from 1.
    fn location(&mut self, place: &Place) {
        let name = self.string(&place.function);
        let filename = self.string(place.file.as_deref().or(place.module.as_deref()).unwrap_or_default());
        let Profile { function: functions, location: locations, .. } = &mut self.profile;
        let function_id = *self.functions.entry((name, filename)).or_insert_with(|| {
            functions.push(Function { id: functions.len() as u64 + 1, name, filename });
            functions.len() as u64
        });
        let line = vec![Line { function_id, line: place.line.unwrap_or(0).into() }];
        locations.push(Location { id: locations.len() as u64 + 1, mapping_id: MAPPING, line });
    }

    fn labels(&mut self, sample: &Sample<'_>) -> Vec<Label> {
        let labels = [
            ("space", sample.space.map(|space| space.name().into())),
            ("pid", sample.pid.map(|pid| pid.to_string())),
            ("device", sample.device.map(|device| device.to_string())),
            ("class", sample.class.map(|class| class.words().into())),
        ];
        let known = labels.into_iter().filter_map(|(key, text)| Some((key, text?)));
        known.map(|(key, text)| Label { key: self.string(key), text: self.string(&text) }).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;
    use crate::{
        export::{Choice, Format, tests::export},
        report::fixture::*,
    };

    #[test]
    fn a_sample_names_its_frames_from_the_leaf_outwards() {
        let mut recording = host();
        add_heap_site(&mut recording, &["libv.so|v_open", "app|main|/src/app.c|9"], 3, 100);
        let ((packed, _), mut bytes) = (export(&recording, Format::Pprof, Choice::default()).unwrap(), Vec::new());
        flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut bytes).unwrap();
        let profile = Profile::decode(&bytes[..]).unwrap();
        let string = |index: i64| profile.string_table[index as usize].as_str();
        let frame = |id: &u64| {
            let line = &profile.location.iter().find(|location| location.id == *id).unwrap().line[0];
            let function = profile.function.iter().find(|function| function.id == line.function_id).unwrap();
            (string(function.name), string(function.filename), line.line)
        };
        let frames: Vec<_> = profile.sample[0].location_id.iter().map(frame).collect();
        assert_eq!(frames, [("malloc", "", 0), ("v_open", "libv.so", 0), ("main", "/src/app.c", 9)]);
        assert_eq!([string(0), string(profile.sample_type[1].name)], ["", "inuse_space"]);
        assert_eq!(profile.sample[0].value[..2], [3, 300]);
    }
}
