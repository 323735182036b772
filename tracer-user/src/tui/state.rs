//! What the user is looking at.

mod actions;
mod prompt;

use ratatui::{layout::Rect, style::Style};

use self::prompt::Prompt;
use super::{
    action::Action,
    cursor::{Cursor, Cursors, Scroll},
    drill::Drill,
    export::Format,
    flame::Flame,
    look::Appearance,
    menu::Menu,
    pages::{Page, Tab},
    source::Sources,
    style::{DIM, MAGENTA},
    view::{Request, Scope, View},
};
use crate::report::Measure;
use crate::report::tables::List;

/// What the state cannot do by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Quit,
    Redraw,
    Scan,
    Mark,
    Dump,
    Switch,
    Export(Format),
}

/// What takes the keys before the page does.
pub enum Overlay {
    Help(Scroll),
    Menu(Menu),
    Prompt(Prompt),
}

pub struct State {
    pub view: View,
    pub scope: Scope,
    pub paused: bool,
    pub appearance: Appearance,
    pub page: Page,
    /// The page that each tab was left on.
    left_on: [Option<Page>; Tab::ALL.len()],
    pub zoomed: bool,
    pub cursors: Cursors,
    pub flame: Flame,
    pub notes: Scroll,
    pub drill: Option<Drill>,
    pub overlay: Option<Overlay>,
    pub search: String,
    /// Shown until the next key.
    pub notice: Option<(String, Style)>,
    pub sources: Sources,
    /// What a click does where, as of the last drawing. Later ones lie on top.
    pub targets: Vec<(Rect, Action)>,
    /// How many keys in a row have asked to quit.
    quits: u32,
}

impl State {
    pub fn new(view: View, appearance: Appearance) -> Self {
        Self {
            scope: view.request.scope,
            page: if view.report.run.dump && view.report.findings.is_empty() { Page::THREADS } else { Page::OVERVIEW },
            view,
            paused: false,
            appearance,
            left_on: Default::default(),
            zoomed: false,
            cursors: Cursors::default(),
            flame: Flame::default(),
            notes: Scroll::default(),
            drill: None,
            overlay: None,
            search: String::new(),
            notice: None,
            sources: Sources::default(),
            targets: Vec::new(),
            quits: 0,
        }
    }

    pub fn request(&self) -> Request {
        Request { scope: self.scope, every_site: self.page.needs_every_site() }
    }

    pub fn refresh(&mut self, view: View) {
        if let Some(refusal) = &view.refusal {
            self.scope = view.request.scope;
            self.say(format!("Back to the whole run: {refusal}."), MAGENTA);
        } else if view.request.scope != self.view.request.scope && !view.caveats.is_empty() {
            self.say(view.caveats.join(" "), DIM);
        }
        self.view = view;
        self.cursors.disarrange();
        self.disarrange_flame();
        self.drill.iter_mut().for_each(|drill| drill.refresh(&self.view));
    }

    pub fn say(&mut self, text: impl Into<String>, style: Style) {
        self.notice = Some((text.into(), style));
    }

    /// Whether the last key was the first to ask to quit.
    pub fn may_object(&self) -> bool {
        self.quits == 1
    }

    /// The page whose list the keys act on.
    pub fn listed(&self) -> Page {
        match self.page {
            Page::OVERVIEW if self.view.report.findings.is_empty() && self.view.report.run.dump => Page::THREADS,
            Page::OVERVIEW if self.view.report.findings.is_empty() => Page::LEAKS,
            page => page.listed(),
        }
    }

    /// The page's flame graph. That of the leaks has only those that the filter keeps.
    pub fn flame(&mut self) -> &mut Flame {
        match self.page.measure().filter(|measure| measure.is_time()) {
            Some(measure) => self.flame.arrange(&self.view.report, measure, &[]),
            None => {
                if let Some((_, cursor)) = self.cursors.of(Page::LEAKS, &self.view) {
                    self.flame.arrange(&self.view.report, Measure::Outstanding, &cursor.order);
                }
            }
        }
        &mut self.flame
    }

    fn disarrange_flame(&mut self) {
        if self.page.is_flame() { self.flame.disarrange() } else { self.flame.discard() }
    }

    fn with_cursor<T>(&mut self, change: impl FnOnce(&mut Cursor, &dyn List) -> T) -> Option<T> {
        let (list, cursor) = self.cursors.of(self.listed(), &self.view)?;
        Some(change(cursor, &*list))
    }
}
