//! Streams, events, modules and the like.

use super::{Term, term};

pub const TERMS: &[Term] = &[
    term(
        &["handles", "handle", "kept", "suppressed_handles"],
        "Streams, events, modules, libraries and graphs, and OpenCL's queues, programs, kernels and events, that were \
         created while gputrace watched and never destroyed, by the stack that created them.",
        "They are not all bugs: pools and loaded code are here too. See leaking.",
    ),
    term(
        &["leaking"],
        "A site has more than 32 handles and keeps growing, or has more than 256, or 4,096 of a kind that is often \
         pooled. Modules count only if they load an image again.",
        "It does not say how much memory they take, which CUDA does not tell.",
    ),
    term(
        &["created", "destroyed_in_shutdown"],
        "The handles that a site has created, and those that it had kept until Python's shutdown destroyed them.",
        "Handles from before the attach are not among them.",
    ),
    term(
        &["earlier_destroyed"],
        "Handles of a site's kind, older than its first, that its process destroyed while the site created its own.",
        "So many of the site's handles may only replace those, and do not count towards a leak.",
    ),
    term(
        &["images"],
        "How many distinct images a site's live modules or libraries were loaded from.",
        "Equal code counts as two images if it lies at two addresses, or if it could not be compared.",
    ),
    term(
        &["per_second"],
        "How fast the floor of a site's live handles rises or falls.",
        "It is not how often the site creates one.",
    ),
];
