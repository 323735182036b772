//! What the user is looking at, and what each action does to it.

use std::collections::BTreeMap;

use ratatui::{layout::Rect, style::Style};

use super::{
    action::{self, Action, Choice, Purpose, Side},
    cursor::{Cursor, Scroll, Sort, moved},
    drill::Drill,
    export::Format,
    flame::Flame,
    keys::Key,
    lists::List,
    look::Appearance,
    menu::Menu,
    pages::{Page, Tab},
    source::Sources,
    style::{DIM, MAGENTA},
    view::{Origin, Request, Scope, View},
};

const MAX_TYPED: usize = 200;

/// What the state cannot do by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Quit,
    Redraw,
    Scan,
    Mark,
    Export(Format),
}

/// What takes the keys before the page does.
pub enum Overlay {
    Help(Scroll),
    Menu(Menu),
    Prompt(Prompt),
}

pub struct Prompt {
    pub purpose: Purpose,
    pub text: String,
    /// Where the selection was, from which a search starts.
    from: usize,
}

#[derive(Default)]
pub struct Cursors(BTreeMap<Page, Cursor>);

impl Cursors {
    /// A page's list and its cursor, arranged for `view`.
    pub fn of(&mut self, page: Page, view: &View) -> Option<(&'static dyn List, &mut Cursor)> {
        let (list, cursor) = (page.list()?, self.0.entry(page).or_default());
        cursor.arrange(list, view);
        Some((list, cursor))
    }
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
            view,
            paused: false,
            appearance,
            page: Page::Overview,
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
        self.cursors.0.values_mut().for_each(Cursor::disarrange);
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
            Page::Overview if self.view.report.findings.is_empty() => Page::Leaks,
            Page::Flame => Page::Leaks,
            page => page,
        }
    }

    /// The flame graph, of the leaks that the filter keeps.
    pub fn flame(&mut self) -> &mut Flame {
        if let Some((_, cursor)) = self.cursors.of(Page::Leaks, &self.view) {
            self.flame.arrange(&self.view.report, &cursor.order);
        }
        &mut self.flame
    }

    fn disarrange_flame(&mut self) {
        if self.page == Page::Flame { self.flame.disarrange() } else { self.flame.discard() }
    }

    fn with_cursor<T>(&mut self, change: impl FnOnce(&mut Cursor, &'static dyn List, &View) -> T) -> Option<T> {
        let (list, cursor) = self.cursors.of(self.listed(), &self.view)?;
        Some(change(cursor, list, &self.view))
    }

    pub fn press(&mut self, key: Key) -> Option<Effect> {
        self.notice = None;
        let action = match key {
            Key::Click(at) => self.targets.iter().rfind(|(area, _)| area.contains(at)).map(|(_, action)| *action),
            key => action::action(key),
        };
        let effect = match (self.overlay.take(), action) {
            (Some(Overlay::Prompt(prompt)), _) if key != Key::Control(b'c') => {
                self.type_into(prompt, key);
                None
            }
            (overlay, None) => {
                self.overlay = overlay;
                None
            }
            (overlay, Some(action @ (Action::Quit | Action::Redraw))) => {
                self.overlay = overlay;
                self.apply(action)
            }
            (Some(overlay), Some(action)) => self.apply_to(overlay, action),
            (None, Some(action)) => self.apply(action),
        };
        self.quits = if effect == Some(Effect::Quit) { self.quits + 1 } else { 0 };
        effect
    }

    /// Whatever an overlay has no use for closes it.
    fn apply_to(&mut self, mut overlay: Overlay, action: Action) -> Option<Effect> {
        match (&mut overlay, action) {
            (Overlay::Help(scroll), Action::Move(motion)) => scroll.go(motion),
            (Overlay::Menu(menu), Action::Move(motion)) => {
                menu.index = moved(menu.index, motion, menu.scroll.page, menu.items.len());
            }
            (Overlay::Menu(menu), Action::Open) => return self.apply(Action::Choose(menu.items.get(menu.index)?.0)),
            (Overlay::Menu(_), Action::Choose(_)) => return self.apply(action),
            _ => return None,
        }
        self.overlay = Some(overlay);
        None
    }

    fn apply(&mut self, action: Action) -> Option<Effect> {
        match action {
            Action::Quit => return Some(Effect::Quit),
            Action::Redraw => return Some(Effect::Redraw),
            Action::Scan => return Some(Effect::Scan),
            Action::Mark => return Some(Effect::Mark),
            Action::Choose(Choice::Export(format)) => return Some(Effect::Export(format)),
            Action::Escape => return (!self.go_back()).then_some(Effect::Quit),
            Action::Choose(Choice::Window(window)) => self.scope.window = window,
            Action::Choose(Choice::Process(process)) => self.scope.process = process,
            Action::Choose(Choice::Device(device)) => self.scope.device = device,
            Action::Help => self.overlay = Some(Overlay::Help(Scroll::default())),
            Action::Menu(topic) => self.overlay = Some(Overlay::Menu(Menu::new(topic, self.scope, &self.view))),
            Action::Prompt(purpose) => self.prompt(purpose),
            Action::Pause if self.view.origin == Origin::Saved => self.say("A saved run does not move.", DIM),
            Action::Pause => self.paused = !self.paused,
            Action::Theme => {
                self.appearance.theme = self.appearance.theme.next();
                self.say(format!("--theme {:?}", self.appearance.theme).to_lowercase(), DIM);
            }
            Action::Mouse => {
                self.appearance.mouse = !self.appearance.mouse;
                self.say(
                    if self.appearance.mouse { "Mouse on." } else { "Mouse off: the terminal selects text." },
                    DIM,
                );
            }
            Action::Tab(tab) if tab == self.page.tab() && self.drill.is_none() => {
                self.turn_among(&tab.pages(&self.view), Side::Forward);
            }
            Action::Tab(tab) => self.turn_to(self.left_on[tab as usize].or(tab.pages(&self.view).first().copied())?),
            Action::Page(page) => self.turn_to(page),
            Action::NextPage(side) => self.turn_among(&Page::all(&self.view), side),
            Action::NextMatch(side) => {
                let from = self.position();
                self.find(from, side);
            }
            Action::Row(page, index) => self.click(page, index),
            _ if self.drill.is_some() => self.apply_to_drill(action),
            _ if self.page == Page::Flame => self.apply_to_flame(action),
            _ => self.apply_to_list(action),
        }
        None
    }

    fn apply_to_drill(&mut self, action: Action) {
        let Some(drill) = &mut self.drill else { return };
        match action {
            Action::Move(motion) => drill.go(motion),
            Action::Sideways(side) => drill.next_trace(side),
            Action::Frame(frame) => drill.frame = frame.min(drill.lines().len().saturating_sub(1)),
            Action::Zoom => drill.zoomed = !drill.zoomed,
            Action::Open => self.drill = None,
            _ => {}
        }
    }

    fn apply_to_flame(&mut self, action: Action) {
        let flame = self.flame();
        match action {
            Action::Move(motion) => flame.go(motion),
            Action::Sideways(side) => flame.sideways(side),
            Action::Frame(at) if at != flame.place().0 => flame.select(at),
            Action::Frame(_) | Action::Zoom => flame.toggle_zoom(),
            Action::Open => self.drill = flame.detail().map(|detail| Drill::new(detail, None)),
            _ => {}
        }
    }

    fn apply_to_list(&mut self, action: Action) {
        match action {
            Action::Sideways(side) => self.turn_among(&Page::all(&self.view), side),
            Action::Zoom => self.zoomed = !self.zoomed,
            Action::Move(motion) if self.page == Page::Notes => self.notes.go(motion),
            Action::Open => self.open(),
            _ => _ = self.with_cursor(|cursor, list, view| arrange(cursor, action, list, view)),
        }
    }

    fn open(&mut self) {
        let opened = self.with_cursor(|cursor, list, view| {
            cursor.select(cursor.index, list, view);
            cursor.row().map(|row| Drill::new(list.detail(view, row), Some((list, list.key(view, row)))))
        });
        self.drill = opened.flatten();
    }

    /// A second click opens the row.
    fn click(&mut self, page: Page, index: usize) {
        let was_here = page == self.listed();
        if !was_here {
            self.turn_to(page);
        }
        let was_selected = self.with_cursor(|cursor, list, view| {
            let was_selected = cursor.index == index;
            cursor.select(index, list, view);
            was_selected
        });
        if was_here && was_selected == Some(true) {
            self.open();
        }
    }

    fn turn_to(&mut self, page: Page) {
        (self.page, self.left_on[page.tab() as usize], self.drill, self.zoomed) = (page, Some(page), None, false);
    }

    fn turn_among(&mut self, pages: &[Page], side: Side) {
        let at = pages.iter().position(|page| *page == self.page).map_or(0, |at| side.step(at, pages.len()));
        pages.get(at).into_iter().for_each(|page| self.turn_to(*page));
    }

    /// Undoes the latest kind of narrowing, and says whether there was any.
    fn go_back(&mut self) -> bool {
        if self.drill.take().is_some() || !std::mem::take(&mut self.search).is_empty() {
            return true;
        }
        if self.page == Page::Flame && self.flame().zoom_to(0) {
            return true;
        }
        std::mem::take(&mut self.zoomed) || !self.set_filter("").is_empty()
    }

    /// Returns the one that it replaces.
    fn set_filter(&mut self, text: &str) -> String {
        let replace = |cursor: &mut Cursor, _, _: &View| {
            cursor.disarrange();
            std::mem::replace(&mut cursor.filter, text.into())
        };
        self.disarrange_flame();
        self.with_cursor(replace).unwrap_or_default()
    }

    fn prompt(&mut self, purpose: Purpose) {
        let Some(filter) = self.with_cursor(|cursor, _, _| cursor.filter.clone()) else {
            return self.say("This page has no table.", DIM);
        };
        if purpose == Purpose::Filter {
            self.drill = None;
        }
        let text = if purpose == Purpose::Filter { filter } else { String::new() };
        self.overlay = Some(Overlay::Prompt(Prompt { purpose, text, from: self.position() }));
    }

    /// What is typed takes effect at once. Enter keeps it, and Esc drops it.
    fn type_into(&mut self, mut prompt: Prompt, key: Key) {
        let before = prompt.text.clone();
        match key {
            Key::Char(character) if prompt.text.len() < MAX_TYPED => prompt.text.push(character),
            Key::Backspace => _ = prompt.text.pop(),
            Key::Control(b'u') | Key::Escape => prompt.text.clear(),
            _ => {}
        }
        if prompt.text != before {
            match prompt.purpose {
                Purpose::Filter => _ = self.set_filter(&prompt.text),
                Purpose::Search => {
                    self.search.clone_from(&prompt.text);
                    // From the row before, so that the selected one can be the match.
                    let from = Side::Back.step(prompt.from, self.length());
                    self.find(from, Side::Forward);
                }
            }
        }
        if !matches!(key, Key::Enter | Key::Escape | Key::Click(_)) {
            self.overlay = Some(Overlay::Prompt(prompt));
        }
    }

    /// Of the selection, among the frames or rows that a search goes through.
    fn position(&mut self) -> usize {
        match &self.drill {
            Some(drill) => drill.frame,
            None if self.page == Page::Flame => self.flame().place().0,
            None => self.with_cursor(|cursor, _, _| cursor.index).unwrap_or(0),
        }
    }

    fn length(&mut self) -> usize {
        match &self.drill {
            Some(drill) => drill.lines().len(),
            None if self.page == Page::Flame => self.flame().place().1,
            None => self.with_cursor(|cursor, _, _| cursor.order.len()).unwrap_or(0),
        }
    }

    fn find(&mut self, from: usize, side: Side) {
        let text = self.search.clone();
        let found = match &mut self.drill {
            _ if text.is_empty() => return,
            Some(drill) => drill.find(&text, from, side),
            None if self.page == Page::Flame => self.flame().find(&text, from, side),
            None => self.with_cursor(|cursor, list, view| cursor.find(&text, from, side, list, view)) == Some(true),
        };
        if !found {
            self.say(format!("No match for \"{text}\"."), MAGENTA);
        }
    }
}

fn arrange(cursor: &mut Cursor, action: Action, list: &dyn List, view: &View) {
    let by = |column| Some(Sort { column, reversed: false });
    let reversed = cursor.sort.map(|sort| Sort { reversed: !sort.reversed, ..sort });
    match action {
        Action::Move(motion) => cursor.go(motion, list, view),
        Action::Fold => cursor.fold(list, view),
        Action::Sort(column) if cursor.sort.is_some_and(|sort| sort.column == column) => cursor.sort_by(reversed),
        Action::Sort(column) if column < list.headings().len() => cursor.sort_by(by(column)),
        Action::Reverse => cursor.sort_by(reversed.or(Some(Sort { column: list.main_column(), reversed: true }))),
        Action::NextSort(side) => {
            // The place after the last column stands for the report's own order. Blank columns are not shown.
            let columns = list.headings().len();
            let is_shown = |at: &usize| cursor.order.iter().any(|row| !list.value(view, *row, *at).is_blank());
            let from = cursor.sort.map_or(columns, |sort| sort.column);
            let next = side.round(from, columns + 1).take_while(|at| *at < columns).find(is_shown);
            cursor.sort_by(next.and_then(by));
        }
        _ => {}
    }
}
