//! Walks Python's objects breadth first, so that each is counted once, under the shortest path that leads to it.

use std::{collections::VecDeque, rc::Rc};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    heap::Addresses,
    paths::{PathId, Paths, Step},
    python::{
        objects::Objects,
        roots,
        types::{Family, Kind, Type},
    },
    torch::{autograd::Graphs, tensors::Found},
};
use crate::topics::census::saved::Role;

/// The most objects that wait to be looked into, at 16 bytes each, and the most in a frugal walk.
const MAX_WAITING: usize = 1 << 25;
const MAX_WAITING_IF_FRUGAL: usize = 1 << 22;
/// The most pairs of a path and a type, besides each path's first.
const MAX_TALLIES: usize = 1 << 20;
const SUBMODULES: Step = Step::Text(".modules()[*]");

#[derive(Clone)]
pub struct Tally {
    pub class: Rc<Type>,
    pub count: u64,
    pub bytes: u64,
}

/// Says that a path leads to a tensor or a storage.
pub struct Claim {
    /// The address of the C++ object.
    pub address: u64,
    /// `None` for a tensor that has a Python object, to which no path leads.
    pub path: Option<PathId>,
    pub is_parameter: bool,
}

pub struct Walk<'f> {
    found: &'f Found,
    pub paths: Paths,
    seen: Addresses,
    waiting: VecDeque<(u64, PathId)>,
    /// Optimizers wait for everything else, so that parameters are found in their model.
    optimizers: Vec<(u64, PathId)>,
    /// Where words lead that may not be references, with the path to the object that has each. They go after all else.
    guesses: Vec<(u64, PathId)>,
    /// For each path, the objects of the first type that it led to.
    first: Vec<Option<Tally>>,
    others: FxHashMap<(PathId, u64), Tally>,
    /// The best comes first.
    pub claims: Vec<Claim>,
    claimed: FxHashSet<u64>,
    graphs: Graphs,
    /// How many of the claims have had their autograd graphs followed.
    followed: usize,
    /// How many objects changed while they were read, or lie in memory that is not resident.
    pub torn: u64,
    /// Some objects were left out, to bound the memory of the walk.
    pub is_full: bool,
    pub has_modules: bool,
    max_waiting: usize,
}

impl<'f> Walk<'f> {
    pub fn run(objects: &mut Objects, found: &'f Found, is_frugal: bool) -> Self {
        let (paths, seen, waiting, optimizers, first, others, claims, claimed, graphs) = Default::default();
        let (followed, torn, is_full, has_modules) = Default::default();
        let mut walk = Self {
            found,
            paths,
            seen,
            waiting,
            optimizers,
            guesses: Vec::new(),
            first,
            others,
            claims,
            claimed,
            graphs,
            followed,
            torn,
            is_full,
            has_modules,
            max_waiting: if is_frugal { MAX_WAITING_IF_FRUGAL } else { MAX_WAITING },
        };
        for (name, module) in roots::modules(objects) {
            let path = walk.paths.root(name, false);
            walk.reach(objects, module, |_| path);
            walk.has_modules = true;
        }
        // A global is a better name than a variable of a frame, which may only have been passed the object.
        for _ in 0..walk.waiting.len() {
            walk.look_into_next(objects);
        }
        for (function, frame) in roots::frames(objects, &mut walk.torn) {
            let path = walk.paths.root(function, true);
            objects.variables(frame, &mut |objects, step, target| walk.follow(objects, path, None, step, target));
        }
        walk.finish(objects);
        if walk.has_modules {
            walk.adopt_orphans(objects);
        }
        walk
    }

    /// Each path with the objects of one type that it leads to.
    pub fn tallies(&self) -> impl Iterator<Item = (PathId, &Tally)> {
        let first = self.first.iter().zip(0..).filter_map(|(tally, path)| Some((path, tally.as_ref()?)));
        first.chain(self.others.iter().map(|((path, _), tally)| (*path, tally)))
    }

    fn backlog(&self) -> usize {
        self.waiting.len() + self.optimizers.len() + self.guesses.len()
    }

    /// Looks into all that waits, and then into the autograd graphs of the tensors that were found.
    fn finish(&mut self, objects: &mut Objects) {
        while self.backlog() > 0 && !objects.heap.is_late {
            if self.waiting.is_empty() {
                self.waiting.extend(self.optimizers.drain(..));
            }
            if self.waiting.is_empty() {
                for (target, path) in std::mem::take(&mut self.guesses) {
                    self.reach(objects, target, |walk| walk.paths.child(path, Step::Field));
                }
            }
            self.look_into_next(objects);
        }
        while let Some(&Claim { address, path, .. }) = self.claims.get(self.followed) {
            self.followed += 1;
            let links = self.found.tensors.get(&address).and_then(|tensor| tensor.links(&mut objects.heap));
            let (Some(path), Some((_, node))) = (path, links) else { continue };
            for saved in self.graphs.saved(&mut objects.heap, self.found, node) {
                let path = self.with_role(path, Step::Text(".grad_fn"), Role::SavedForBackward);
                self.claim(objects, saved, Some(path), false);
            }
        }
    }

    /// Begins paths at the objects that none has led to: first at those that something unknown holds, and then at the
    /// rest, which only reference cycles keep.
    fn adopt_orphans(&mut self, objects: &mut Objects) {
        let Some(orphans) = roots::orphans(objects, &mut self.seen, &mut self.torn) else {
            self.is_full |= !objects.heap.is_late;
            return;
        };
        let mut orphans: Vec<_> =
            orphans.into_iter().filter_map(|it| Some((objects.type_of(it.address)?, it))).collect();
        // An instance of the program's own class says more than the dict or the list inside it.
        orphans.sort_by_key(|(class, it)| (!it.is_held, class.kind == Kind::Torch, !it.is_holder, !class.is_pythons));
        for (class, orphan) in orphans {
            if self.seen.contains(orphan.address) {
                continue;
            }
            if orphan.is_held && class.kind == Kind::Torch {
                self.claim_wrapped(objects, orphan.address, &class, None);
            }
            let name = if orphan.is_held { "<{} of unknown holder>" } else { "<unreachable {}>" };
            let path = self.paths.root(name.replace("{}", &class.name), true);
            self.paths.get(path).is_garbage = !orphan.is_held;
            self.reach(objects, orphan.address, |_| path);
            self.finish(objects);
        }
    }

    fn look_into_next(&mut self, objects: &mut Objects) {
        let Some((object, path)) = self.waiting.pop_front() else { return };
        let Some(class) = objects.type_of(object) else { return self.torn += 1 };
        let family = class.family;
        let read =
            objects.references(object, &class, &mut |objects, step, to| self.follow(objects, path, family, step, to));
        self.torn += u64::from(read.is_none());
        if class.is_pythons {
            self.reach(objects, class.address, |walk| walk.paths.child(path, Step::Text(".__class__")));
        }
    }

    /// Follows a reference of the object at the end of `path`, which is of `family`.
    fn follow(&mut self, objects: &mut Objects, path: PathId, family: Option<Family>, step: Step, target: u64) {
        match (family, step) {
            (_, Step::Field) if objects.type_of(target).is_none() || self.seen.contains(target) => return,
            (_, Step::Field) if self.backlog() < self.max_waiting => return self.guesses.push((target, path)),
            // A `DTensor` has no storage of its own, and passes its role on to the tensor that it wraps.
            (_, Step::Member(name))
                if let Some(role) = self.paths.get(path).role
                    && objects.heap.c_string(name).is_some_and(|name| name == "_local_tensor") =>
            {
                return self.reach(objects, target, |walk| walk.with_role(path, step, role));
            }
            (_, Step::Namespace) if objects.is(target, Kind::Dict) => {
                self.count(objects, target, |walk| walk.paths.child(path, step));
                let read = objects.entries(target, &mut |objects, key, value| {
                    self.follow(objects, path, family, Step::Attribute(key), value);
                });
                self.torn += u64::from(read.is_none());
                return;
            }
            (Some(family), Step::Attribute(name)) if objects.is(target, Kind::Dict) => {
                let part = match (family, objects.text(name, true).as_deref()) {
                    (Family::Module, Some("_modules")) => Some((SUBMODULES, None)),
                    (Family::Module, Some("_parameters")) => {
                        Some((Step::Text(".parameters()[*]"), Some(Role::Parameter)))
                    }
                    (Family::Module, Some("_buffers")) => Some((Step::Text(".buffers()[*]"), Some(Role::Buffer))),
                    (Family::Optimizer, Some("state")) => {
                        return self.reach(objects, target, |walk| walk.with_role(path, step, Role::OptimizerState));
                    }
                    _ => None,
                };
                if let Some((part, role)) = part {
                    self.count(objects, target, |walk| walk.paths.child(path, step));
                    return self.follow_part(objects, path, target, part, role);
                }
            }
            _ => {}
        }
        self.reach(objects, target, |walk| walk.paths.child(path, step));
    }

    /// Follows a dict of a `torch.nn.Module`'s parts. Those of all its submodules get one path, and go first.
    fn follow_part(&mut self, objects: &mut Objects, module: PathId, dict: u64, part: Step, role: Option<Role>) {
        let inner = *self.paths.get(module);
        let model = if inner.step == SUBMODULES { inner.parent } else { module };
        let path = match role {
            Some(role) => self.with_role(model, part, role),
            None => self.paths.child(model, part),
        };
        objects.entries(dict, &mut |objects, _, value| {
            let before = self.waiting.len();
            self.reach(objects, value, |_| path);
            self.waiting.rotate_right(self.waiting.len() - before);
        });
    }

    fn with_role(&mut self, parent: PathId, step: Step, role: Role) -> PathId {
        let path = self.paths.child(parent, step);
        // A path that has been cut short is shared with tensors of other roles.
        if self.paths.get(path).step == step {
            self.paths.get(path).role = Some(role);
        }
        path
    }

    /// Counts an object if it is new, and has it looked into.
    fn reach(&mut self, objects: &mut Objects, object: u64, path: impl FnOnce(&mut Self) -> PathId) {
        let Some((class, path)) = self.count(objects, object, path) else { return };
        if let Kind::Torch = class.kind {
            self.claim_wrapped(objects, object, &class, Some(path));
        }
        match class.family {
            _ if class.is_leaf => {}
            _ if self.backlog() >= self.max_waiting => self.is_full = true,
            Some(Family::Optimizer) => self.optimizers.push((object, path)),
            _ => self.waiting.push_back((object, path)),
        }
    }

    /// Counts an object, and returns its type and path. It returns `None` if there is none, or it has been counted.
    fn count(
        &mut self,
        objects: &mut Objects,
        object: u64,
        path: impl FnOnce(&mut Self) -> PathId,
    ) -> Option<(Rc<Type>, PathId)> {
        objects.heap.word(object, 0)?;
        if self.seen.contains(object) {
            return None;
        }
        let class = objects.type_of(object)?;
        self.seen.insert(object);
        let (path, bytes) = (path(self), objects.size(object, &class));
        if self.first.len() <= path as usize {
            self.first.resize(path as usize + 1024, None);
        }
        let empty = || Tally { class: class.clone(), count: 0, bytes: 0 };
        let mut tally = self.first[path as usize].get_or_insert_with(empty);
        if tally.class.address != class.address {
            if self.others.len() == MAX_TALLIES && !self.others.contains_key(&(path, class.address)) {
                self.is_full = true;
                return Some((class, path));
            }
            tally = self.others.entry((path, class.address)).or_insert_with(empty);
        }
        (tally.count, tally.bytes) = (tally.count + 1, tally.bytes.saturating_add(bytes));
        Some((class, path))
    }

    /// Claims the tensor or storage that a Python object wraps. In older releases a flag comes before the pointer.
    fn claim_wrapped(&mut self, objects: &mut Objects, object: u64, class: &Type, path: Option<PathId>) {
        let is_known = |at: &u64| self.found.tensors.contains_key(at) || self.found.storages.contains_key(at);
        if let Some(address) = [16, 24].into_iter().filter_map(|at| objects.heap.word(object, at)).find(is_known) {
            self.claim(objects, address, path, class.family == Some(Family::Parameter));
        }
    }

    /// Claims a tensor or a storage, and a tensor's gradient.
    fn claim(&mut self, objects: &mut Objects, mut address: u64, mut path: Option<PathId>, mut is_parameter: bool) {
        while self.claimed.insert(address) {
            self.claims.push(Claim { address, path, is_parameter });
            let links = self.found.tensors.get(&address).and_then(|tensor| tensor.links(&mut objects.heap));
            let Some((gradient, _)) = links.filter(|(it, _)| self.found.gradients.contains(it)) else { return };
            (address, is_parameter) = (gradient, false);
            path = path.map(|path| self.paths.child(path, Step::Text(".grad")));
        }
    }
}
