//! The UI's loop: take in news, draw, and act on keys.

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use ratatui::buffer::Buffer;

use super::{
    Controls, Options, draw,
    errand::Errand,
    export,
    feed::Feed,
    keys::Keys,
    state::{Effect, State},
    style::{ALERT, GREEN, MAGENTA},
    terminal::Terminal,
    view::{Origin, Request},
};
use crate::{model::Recording, target::clock::thread_cpu_ns};

/// How often the recording and the terminal's size are looked at.
pub const TICK: Duration = Duration::from_millis(250);
/// The same, while the rest of a key, a source file or a flame graph is awaited.
const HASTY_TICK: Duration = Duration::from_millis(100);

pub fn run(
    terminal: &Terminal,
    recording: Arc<Mutex<Recording>>,
    origin: Origin,
    options: &Options,
    controls: Option<&Controls>,
) -> io::Result<()> {
    let mut feed = Feed::new(recording, origin, options.suppressions.clone());
    let mut state = State::new(feed.view(Request::default()), options.look.here());
    let (mut keys, mut shown, mut stale) = (Keys::default(), Buffer::default(), true);
    let (mut mouse, mut exporting) = (false, None::<Errand<String>>);
    terminal.enter()?;
    while !terminal.is_restored() {
        if mouse != state.appearance.mouse {
            mouse = state.appearance.mouse;
            terminal.set_mouse(mouse)?;
        }
        if let Some(result) = exporting.as_ref().and_then(|errand| errand.result(Duration::ZERO)) {
            match result {
                Ok(name) => state.say(format!("Wrote {name}"), GREEN),
                Err(error) => state.say(format!("Nothing was exported: {error}."), ALERT),
            }
            (exporting, stale) = (None, true);
        }
        let start_ns = thread_cpu_ns();
        let refreshes = feed.has_news();
        if refreshes {
            state.refresh(feed.view(state.request()));
        }
        let area = terminal.area()?;
        stale |= state.sources.poll() | state.flame.poll(Duration::ZERO);
        if stale || refreshes || area != shown.area {
            let screen = draw::screen(&mut state, area);
            terminal.show(&shown, &screen)?;
            (shown, stale) = (screen, false);
        }
        if refreshes {
            let graph = state.flame.graph.as_ref().map(|graph| graph.cost).unwrap_or_default();
            feed.charge(Duration::from_nanos(thread_cpu_ns() - start_ns) + graph);
        }
        let awaits = keys.is_pending() || state.sources.reads() > 0 || state.flame.is_building();
        for key in keys.feed(&terminal.read(if awaits { HASTY_TICK } else { TICK })?) {
            stale = true;
            match state.press(key) {
                None => {}
                Some(Effect::Quit) if exporting.is_some() && state.may_object() => {
                    state.say("An export is still being written. Quit again to give it up.", MAGENTA);
                }
                Some(Effect::Quit) => return Ok(()),
                Some(Effect::Redraw) => shown = Buffer::default(),
                Some(Effect::Scan) => match &options.on_scan {
                    Some(scan) => {
                        scan();
                        state.say("Scanning: the verdicts appear in the column \"class\".", GREEN);
                    }
                    None => state.say("A scan needs a running trace that was started with --scan.", MAGENTA),
                },
                Some(Effect::Mark) => match &options.on_mark {
                    Some(mark) => {
                        mark();
                        state.say("Marking. What grows from here on is under Memory, on the page Growth.", GREEN);
                    }
                    None => state.say("A mark can be set only while tracing.", MAGENTA),
                },
                Some(Effect::Dump) => match controls {
                    Some(controls) => {
                        (controls.on_dump)();
                        state.say("Dumping. Threads will appear under Tasks, and holders under Memory.", GREEN);
                    }
                    None => state.say("A dump can be taken only while tracing.", MAGENTA),
                },
                Some(Effect::Switch) => match controls.map(|controls| &controls.on_switch) {
                    Some(Ok(switch)) => {
                        switch();
                        let to = if state.view.report.run.sampled {
                            "Tracing every call"
                        } else {
                            "Sampling frequent calls"
                        };
                        state.say(format!("{to} from here on. x switches back."), GREEN);
                    }
                    Some(Err(reason)) => state.say(format!("This run stays exact: {reason}."), MAGENTA),
                    None => state.say("Sampling can be switched only while tracing.", MAGENTA),
                },
                Some(Effect::Export(_)) if exporting.is_some() => state.say("The last export is not done.", MAGENTA),
                Some(Effect::Export(format)) => match feed.copy(state.scope) {
                    Ok(copy) => {
                        exporting = Some(export::start(copy, options.suppressions.clone(), format));
                        state.say("Exporting…", GREEN);
                    }
                    Err(error) => state.say(format!("Nothing was exported: {error}."), ALERT),
                },
            }
            // Before the next key, which may have been typed ahead.
            feed.serve(&mut state);
        }
    }
    Ok(())
}
