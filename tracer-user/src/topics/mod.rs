//! A folder for each subject that gputrace reports on.
//!
//! | File | Holds | Stage |
//! |---|---|---|
//! | `saved` | What a capture keeps | `model` |
//! | `fold` | How events become that | `model` |
//! | `rows` | What a report derives from it, which is also the JSON | `report` |
//! | `findings` | What stands out in those rows | `report` |
//! | `tables` | The columns that every view shows | `report` |

pub mod calls;
pub mod copies;
pub mod devices;
pub mod failures;
pub mod gpu_timing;
pub mod handles;
pub mod kernels;
pub mod memory;
pub mod pools;
pub mod processes;
pub mod regions;
pub mod tensors;
