//! What a capture keeps of streams, events, modules and other handles, by the stack that created them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    model::{Caller, Edit, Level, Merge, edit::device, merge::latest, plain, saved},
    probes::api::HandleKind,
};

/// One stack that creates handles with one function, in one process and on one device.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HandleSite {
    pub caller: Caller,
    pub kind: HandleKind,
    /// The CUDA ordinal, if the handle belongs to a context.
    pub device: Option<u32>,
}

saved! { HandleSite { caller, kind, device as device_if_any } }

plain!(HandleKind);

/// The role of [`HandleSite::device`]. A handle that belongs to no context passes any filter by device.
fn device_if_any(ordinal: &mut Option<u32>, edit: &mut Edit) -> bool {
    ordinal.is_none() || device(ordinal, edit)
}

/// What happened to a site's handles in a stretch of time. An interval has it only if something did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HandleStats {
    pub created: u64,
    pub destroyed: u64,
    /// How many were live.
    pub live: Level,
    /// How many distinct images the live modules or libraries were loaded from.
    pub images: Level,
    /// The live ones at the end whose destruction may have been missed.
    pub uncertain: u64,
    /// The largest number that went at once, at the end of their context or at an `exec`.
    pub released: Option<ReleasedHandles>,
    pub has_exited: bool,
    /// Handles of its kind that are older than the site's first, and were destroyed between that and its latest.
    #[serde(default)]
    pub earlier_destroyed: u64,
}

saved! {
    HandleStats: Merge {
        created, destroyed, live, images, uncertain merged_by latest, released, has_exited merged_by latest,
        earlier_destroyed merged_by latest,
    }
    weight = 20;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleasedHandles {
    /// The function that released them, or `exec`.
    pub by: Arc<str>,
    pub count: u64,
    pub images: u64,
    pub uncertain: u64,
}

saved! { ReleasedHandles { by, count, images, uncertain } }

impl HandleStats {
    /// Returns the figures of a following period in which nothing happens.
    #[must_use]
    pub(crate) fn carried_over(&self) -> Self {
        let (live, images) = (Level::flat(self.live.last), Level::flat(self.images.last));
        let Self { uncertain, has_exited, earlier_destroyed, .. } = *self;
        Self { live, images, uncertain, has_exited, earlier_destroyed, ..Self::default() }
    }
}

impl Merge for ReleasedHandles {
    fn absorb(&mut self, later: &Self) {
        if later.count > self.count {
            self.clone_from(later);
        }
    }
}
