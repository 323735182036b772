//! The paths that lead to objects, as a tree. All the items of a container share one path.

use rustc_hash::FxHashMap;

use crate::topics::census::saved::Role;

/// A longer path ends in an ellipsis, so that a linked list or a tree makes few paths.
const MAX_DEPTH: u8 = 12;
/// Past this many paths, every new one ends in an ellipsis.
const MAX_PATHS: usize = 1_500_000;

/// How one object leads to another. Names are kept as addresses, since few of them are ever shown.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Step {
    /// The path begins with the name that has this index.
    Root(usize),
    /// With the address of a Python string.
    Attribute(u64),
    /// A variable of a frame, with the address of a Python string.
    Variable(u64),
    /// With the address of a C string.
    Member(u64),
    Text(&'static str),
    /// Through a word of a native object that looks like a reference. It may be borrowed, and even dangle.
    Field,
    Item,
    Key,
    /// To the dict whose keys are the object's attributes.
    Namespace,
    /// Any number of further steps.
    Beyond,
}

pub type PathId = u32;

#[derive(Clone, Copy)]
pub struct Path {
    pub parent: PathId,
    pub step: Step,
    depth: u8,
    /// It can lead to several objects.
    is_shared: bool,
    /// What the tensors at its end are for.
    pub role: Option<Role>,
    /// It begins at an object that only a reference cycle keeps.
    pub is_garbage: bool,
}

#[derive(Default)]
pub struct Paths {
    all: Vec<Path>,
    roots: Vec<String>,
    named: FxHashMap<String, PathId>,
    children: FxHashMap<(PathId, Step), PathId>,
    /// The latest child by [`Step::Item`], and its parent.
    last_item: Option<(PathId, PathId)>,
}

impl Paths {
    pub fn get(&mut self, id: PathId) -> &mut Path {
        &mut self.all[id as usize]
    }

    /// `is_shared` says whether several objects may begin at a root of this name.
    pub fn root(&mut self, name: String, is_shared: bool) -> PathId {
        *self.named.entry(name).or_insert_with_key(|name| {
            let (id, step) = (self.all.len() as PathId, Step::Root(self.roots.len()));
            self.roots.push(name.clone());
            self.all.push(Path { parent: id, step, depth: 0, is_shared, role: None, is_garbage: false });
            id
        })
    }

    pub fn child(&mut self, parent: PathId, mut step: Step) -> PathId {
        if let (Step::Item, Some((of, item))) = (step, self.last_item)
            && of == parent
        {
            return item;
        }
        let (from, next) = (self.all[parent as usize], self.all.len() as PathId);
        match (from.step, step) {
            // A variable that a closure shares lies in a cell, and a traceback is a list of frames.
            (Step::Beyond, _) | (Step::Variable(_), Step::Text(".cell_contents")) => return parent,
            (Step::Text(".tb_next"), Step::Text(".tb_next")) => return parent,
            _ if from.depth == MAX_DEPTH => step = Step::Beyond,
            _ if self.all.len() >= MAX_PATHS => match self.children.get(&(parent, step)) {
                Some(known) => return *known,
                None => step = Step::Beyond,
            },
            _ => {}
        }
        let is_shared = from.is_shared || !matches!(step, Step::Attribute(_) | Step::Member(_));
        let id = if is_shared { *self.children.entry((parent, step)).or_insert(next) } else { next };
        if id == next {
            // An optimizer's state is all that lies below it. What is attached to a parameter is no parameter.
            let role = from.role.filter(|role| *role == Role::OptimizerState);
            self.all.push(Path { parent, step, depth: from.depth + 1, is_shared, role, ..from });
        }
        if let Step::Item = step {
            self.last_item = Some((parent, id));
        }
        id
    }

    /// Writes a path as a person would. `name` reads the name of a step, if it is one that may be shown.
    pub fn text(&self, id: PathId, name: &mut dyn FnMut(Step) -> Option<String>) -> String {
        let path = &self.all[id as usize];
        let last = match path.step {
            Step::Root(index) => return self.roots[index].clone(),
            Step::Attribute(_) | Step::Member(_) => {
                name(path.step).map_or(".__dict__[*]".into(), |it| format!(".{it}"))
            }
            Step::Variable(_) => format!(".<locals>.{}", name(path.step).as_deref().unwrap_or("*")),
            Step::Text(text) => text.into(),
            Step::Field => ".<field>".into(),
            Step::Item => "[*]".into(),
            Step::Key => ".keys()[*]".into(),
            Step::Namespace => ".__dict__".into(),
            Step::Beyond => "…".into(),
        };
        self.text(path.parent, name) + &last
    }
}
