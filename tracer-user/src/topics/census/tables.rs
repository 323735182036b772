//! The tables of a dump's census.

use serde_json::json;

use super::{
    rows::{Balance, Row, time_notes},
    saved::{ObjectGroup, TensorGroup},
};
use crate::report::tables::{column::*, *};

const HELD_BY: Heading = place("held by", NAME).key("held_by").means(
    "The shortest path from a module or a running frame. [*] stands for any item of a container. Other paths may lead \
     there too.",
);

pub static DEVICES: Table<Row<Balance>> = Table {
    about: About {
        key: "census_devices",
        title: "Tensors against the allocator",
        short_title: Some("Allocator"),
        caption: "n/a is what could not be read",
        notes: |report| report.census.iter().flat_map(|census| time_notes(&census.devices)).collect(),
        text_rows: 64,
        ..About::DEFAULT
    },
    rows: |report| report.census.as_ref().map_or(&[][..], |census| &census.devices).into(),
    columns: &[
        (pid(NAME), |row| row.pid.into()),
        (id("device", 1), |row| row.of.device.device.into()),
        (bytes("found", 1).main().means("The bytes of the storages that the census found."), |row| {
            row.of.device.tensor_bytes.into()
        }),
        (bytes("allocated", 2).means("What torch.cuda.memory_allocated() would return."), |row| {
            row.of.device.allocated_bytes.into()
        }),
        (
            bytes("unaccounted", 2)
                .key("unaccounted_bytes")
                .means("What the allocator has given out that no storage has, such as the workspaces of libraries."),
            |row| row.of.device.unaccounted_bytes.into(),
        ),
        (bytes("reserved", 3).means("The device memory that PyTorch's cache holds, in tensors or free."), |row| {
            row.of.device.reserved_bytes.into()
        }),
        (bytes("NVML", 3).means("What NVML says that the process has, on all GPUs together."), |row| {
            row.of.nvml_bytes.into()
        }),
    ],
    csv: Csv::Members(|row| json!(row)),
    ..Table::DEFAULT
};

pub static TENSORS: Table<Row<TensorGroup>> = Table {
    about: About {
        key: "census_tensors",
        title: "Tensors by holder",
        short_title: Some("Holders"),
        caption: "a shared storage is counted once",
        notes: |report| report.census.iter().flat_map(|census| time_notes(&census.tensors)).collect(),
        has_notes_in_summary: true,
        summary_rows: 5,
        ..About::DEFAULT
    },
    rows: |report| report.census.as_ref().map_or(&[][..], |census| &census.tensors).into(),
    columns: &[
        (HELD_BY, |row| row.of.holder_text().into()),
        (pid(2), |row| row.pid.into()),
        (label("on", 2).means("The device, as PyTorch names it."), |row| row.of.device_text().into()),
        (bytes("bytes", 1).main().means("The memory that the storages keep alive."), |row| row.of.bytes.into()),
        (count("storages", 3).means("How many storages there are. Views of one tensor share a storage."), |row| {
            row.of.count.into()
        }),
        (
            label("role", 2).key("role").means("What the tensors are for, or that only a reference cycle keeps them."),
            |row| row.of.role_text().into(),
        ),
        (
            label("largest", 4).key("dtype").means("The dtype, and the shape of the tensor with the largest storage."),
            |row| row.of.form_text().into(),
        ),
    ],
    csv: Csv::Members(|row| json!(row)),
    ..Table::DEFAULT
};

pub static OBJECTS: Table<Row<ObjectGroup>> = Table {
    about: About {
        key: "census_objects",
        title: "Python objects by holder",
        short_title: Some("Objects"),
        caption: "with numpy's buffers, and without the storages of tensors",
        notes: |report| report.census.iter().flat_map(|census| time_notes(&census.objects)).collect(),
        text_rows: 10,
        ..About::DEFAULT
    },
    rows: |report| report.census.as_ref().map_or(&[][..], |census| &census.objects).into(),
    columns: &[
        (HELD_BY, |row| row.of.holder_text().into()),
        (pid(2), |row| row.pid.into()),
        (label("type", 1).key("type").means("The class of the objects."), |row| row.of.type_name.as_str().into()),
        (bytes("bytes", 1).main().means("The objects' own bytes, without those of what they refer to."), |row| {
            row.of.bytes.into()
        }),
        (count("objects", 3).means("How many objects there are."), |row| row.of.count.into()),
    ],
    csv: Csv::Members(|row| json!(row)),
    ..Table::DEFAULT
};
