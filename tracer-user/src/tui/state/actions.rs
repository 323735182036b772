//! What each key and click does to the state.

use super::{Effect, Overlay, State};
use crate::tui::{
    action::{self, Action, Choice, Side},
    cursor::{Scroll, moved},
    drill::Drill,
    keys::Key,
    menu::Menu,
    pages::Page,
    style::DIM,
    view::Origin,
};

impl State {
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
            Action::Dump => return Some(Effect::Dump),
            Action::Switch => return Some(Effect::Switch),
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
            Action::Tab(tab) if self.view.pages_of(tab).is_empty() => self.say("A dump has nothing for this tab.", DIM),
            Action::Tab(tab) if tab == self.page.tab() && self.drill.is_none() => {
                self.turn_among(&self.view.pages_of(tab), Side::Forward);
            }
            Action::Tab(tab) => self.turn_to(self.left_on[tab as usize].or(self.view.pages_of(tab).first().copied())?),
            Action::Page(page) => self.turn_to(page),
            Action::NextPage(side) => self.turn_among(&self.view.pages.clone(), side),
            Action::NextMatch(side) => {
                let from = self.position();
                self.find(from, side);
            }
            Action::Row(page, index) => self.click(page, index),
            _ if self.drill.is_some() => self.apply_to_drill(action),
            _ if self.page.is_flame() => self.apply_to_flame(action),
            _ => self.apply_to_list(action),
        }
        None
    }

    fn apply_to_drill(&mut self, action: Action) {
        let Some(drill) = &mut self.drill else { return };
        match action {
            Action::Move(motion) => drill.go(motion),
            Action::Sideways(side) => drill.next_trace(side),
            Action::Frame(line) => drill.click(line),
            Action::Fold => drill.toggle_fold(),
            Action::Open if drill.is_on_fold() => drill.toggle_fold(),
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
            Action::Sideways(side) => self.turn_among(&self.view.pages.clone(), side),
            Action::Zoom => self.zoomed = !self.zoomed,
            Action::Move(motion) if self.page == Page::NOTES => self.notes.go(motion),
            Action::Open => self.open(),
            _ => _ = self.with_cursor(|cursor, list| cursor.apply(action, list)),
        }
    }

    fn open(&mut self) {
        let page = self.listed();
        let opened = self.with_cursor(|cursor, list| {
            cursor.select(cursor.index, list);
            cursor.row().map(|row| Drill::new(list.wider_detail(row), Some((page, list.identity(row)))))
        });
        self.drill = opened.flatten();
    }

    /// A second click opens the row.
    fn click(&mut self, page: Page, index: usize) {
        let was_here = page == self.listed();
        if !was_here {
            self.turn_to(page);
        }
        let was_selected = self.with_cursor(|cursor, list| {
            let was_selected = cursor.index == index;
            cursor.select(index, list);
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
        if self.page.is_flame() && self.flame().zoom_to(0) {
            return true;
        }
        std::mem::take(&mut self.zoomed) || !self.set_filter("").is_empty()
    }
}
