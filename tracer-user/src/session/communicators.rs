//! Reads from memory which communicator lies behind an address that NCCL's calls have shown, on a thread of its own.

use std::{sync::mpsc, thread};

use super::Session;
use crate::{
    collect::Subject,
    dump::nccl::Identifier,
    sys::time::wall_clock_error_ns,
    topics::{collectives::fold::Address, communicators::saved::Member},
};

/// The thread is started at the first question.
#[derive(Default)]
pub struct Communicators {
    channels: Option<Channels>,
    /// The questions that are not answered yet.
    pending: usize,
}

struct Channels {
    ask: mpsc::Sender<(Subject, Address)>,
    answers: mpsc::Receiver<(Address, Option<Member>)>,
}

fn start() -> Option<Channels> {
    let ((ask, questions), (answer, answers)) = (mpsc::channel::<(Subject, Address)>(), mpsc::channel());
    let serve = move || {
        let mut identifier = Identifier::default();
        questions.iter().try_for_each(|(subject, at)| answer.send((at, identifier.read(&subject, at.1))))
    };
    thread::Builder::new().name("communicators".into()).spawn(serve).ok()?;
    Some(Channels { ask, answers })
}

impl Session {
    /// Folds the answers that have come, and asks about the communicators that are not known well enough yet.
    pub(super) fn identify_communicators(&mut self, now_ns: u64) {
        let Communicators { channels, pending } = &mut self.communicators;
        for ((process, address), member) in channels.iter().flat_map(|it| it.answers.try_iter()) {
            *pending -= 1;
            member
                .into_iter()
                .for_each(|member| self.fold.communicator_read((process, address), member, wall_clock_error_ns()));
        }
        let wanted = if *pending == 0 { self.fold.communicators_to_read(now_ns) } else { Vec::new() };
        if wanted.is_empty() {
            return;
        }
        *channels = channels.take().or_else(start);
        let subjects = self.collector.subjects(&mut 0).unwrap_or_default();
        for (address, Channels { ask, .. }) in wanted.into_iter().filter_map(|it| Some((it, channels.as_ref()?))) {
            let subject = subjects.iter().find(|subject| subject.row == Some(address.0));
            *pending += usize::from(subject.is_some_and(|subject| ask.send((subject.clone(), address)).is_ok()));
        }
    }
}
