//! What a process's calls do to its memory and devices.

use super::{
    LedgerKey, Quality,
    devices::{Current, Devices},
    ledger::{Block, Ledger, Verdict},
    sites::{Entry, Sites},
};
use crate::{
    collect::event::{Action, Alloc, BlockId, Call, Copy, Ends, Outcome, Place},
    probes::api::{Direction, Space},
};

pub struct ProcessState {
    pub ledger: Ledger,
    pub devices: Devices,
}

impl ProcessState {
    pub fn new(from_start: bool) -> Self {
        Self { ledger: Ledger::default(), devices: Devices::new(from_start) }
    }

    pub fn exec(&mut self, sites: &mut Sites) {
        self.ledger.release("exec", sites, |_| Verdict::Goes);
        self.devices = Devices::new(true);
    }

    pub fn apply(&mut self, call: &Call, sites: &mut Sites, quality: &mut Quality) {
        match (call.outcome, call.action) {
            // The runtime's own context is worth knowing: the program may later use it through the driver.
            (Outcome::Returned { status: 0, .. }, Action::NewContext { context, device, primary }) => {
                self.devices.new_context(context, device, primary);
                if !primary && !call.nested {
                    self.devices.push_context(call.thread, context);
                }
            }
            _ if call.nested => {}
            (Outcome::Returned { status: 0, end_ns }, _) => self.succeed(call, end_ns, sites, quality),
            (Outcome::Returned { .. }, _) => {}
            (_, Action::Free(block)) => self.ledger.doubt(block, sites),
            (_, Action::Reset(_) | Action::DestroyContext(_)) => self.ledger.doubt_all(call.start_ns, sites),
            _ => {}
        }
    }

    fn succeed(&mut self, call: &Call, end_ns: u64, sites: &mut Sites, quality: &mut Quality) {
        let thread = call.thread;
        match call.action {
            Action::Alloc(alloc) => self.allocate(call, alloc, end_ns, sites, quality),
            Action::Free(block) => self.ledger.free(block, call.start_ns, sites, quality),
            Action::SetDevice(device) => self.devices.set_device(thread, device),
            Action::SetContext(context) => self.devices.set_context(thread, context),
            Action::PushContext(context) => self.devices.push_context(thread, context),
            Action::PopContext => self.devices.pop(thread),
            Action::DestroyContext(context) => {
                self.devices.destroy_context(thread, context);
                self.ledger.release(call.row.name, sites, |block| match block.owner {
                    Some(Current { context: Some(owner), .. }) if owner == context => Verdict::Goes,
                    // Its thread's context was set before the attach, and may be this one.
                    Some(Current { device: None, context: None }) => Verdict::Unsure,
                    _ => Verdict::Stays,
                });
            }
            Action::Reset(device) => self.reset(call, device, sites),
            _ => {}
        }
    }

    fn allocate(&mut self, call: &Call, alloc: Alloc, end_ns: u64, sites: &mut Sites, quality: &mut Quality) {
        let id = match alloc.block {
            // What asking for no bytes returns.
            Some(BlockId::Address(0)) => return,
            Some(id) => id,
            None => return quality.unreadable_allocs += 1,
        };
        quality.unsized_blocks += u64::from(alloc.bytes.is_none());
        let current = self.devices.current(call.thread);
        let ledger = LedgerKey { process: call.process, space: alloc.space, device: current.device };
        let site = sites.site(ledger, call.row.name, call.stack);
        let entry = Entry { site, bytes: alloc.bytes.unwrap_or(0), born_ns: end_ns, uncertain: false };
        let block = Block { entry, owner: (!alloc.pooled).then_some(current), element_bytes: alloc.element_bytes };
        self.ledger.allocate(id, block, sites);
    }

    fn reset(&mut self, call: &Call, device: Option<u32>, sites: &mut Sites) {
        let current = self.devices.current(call.thread);
        // With a context of the program's own current, the runtime resets nothing but its own state.
        if device.is_none() && current.context.is_some() && current.device.is_some() {
            return;
        }
        let device = device.or(current.device);
        let several = self.devices.uses_several();
        self.ledger.release(call.row.name, sites, |block| match (block.owner, device) {
            (None | Some(Current { device: Some(_), context: Some(_) }), _) => Verdict::Stays,
            (Some(Current { device: Some(held), .. }), Some(reset)) if held == reset => Verdict::Goes,
            (Some(Current { device: Some(_), .. }), Some(_)) => Verdict::Stays,
            // Neither device is known, and nothing suggests that they differ.
            (Some(Current { device: None, .. }), None) if !several => Verdict::Goes,
            _ => Verdict::Unsure,
        });
    }

    pub fn bytes(&self, copy: &Copy) -> Option<u64> {
        let unit = copy.elements_of.map_or(Some(1), |array| self.ledger.element_bytes(array))?;
        copy.units?.checked_mul(unit.into())
    }

    pub fn direction(&self, copy: &Copy, sites: &Sites) -> Direction {
        let (from, to) = match copy.ends {
            Ends::Stated(direction) => return direction,
            Ends::Found { from, to } => (from, to),
        };
        let side = |place| match place {
            Place::Host => Side::Host,
            Place::Device => Side::Device(None),
            Place::Unified { address, cpu_can_read } => match self.ledger.locate(address, sites) {
                Some(LedgerKey { space: Space::Pinned, .. }) => Side::Host,
                Some(ledger) => Side::Device(ledger.device),
                None if cpu_can_read => Side::Host,
                None => Side::Unknown,
            },
            Place::Unknown => Side::Unknown,
        };
        match (side(from), side(to)) {
            (Side::Unknown, _) | (_, Side::Unknown) => Direction::Unknown,
            (Side::Host, Side::Host) => Direction::HtoH,
            (Side::Host, Side::Device(_)) => Direction::HtoD,
            (Side::Device(_), Side::Host) => Direction::DtoH,
            (Side::Device(Some(from)), Side::Device(Some(to))) if from != to => Direction::PtoP,
            (Side::Device(_), Side::Device(_)) => Direction::DtoD,
        }
    }
}

enum Side {
    Host,
    Device(Option<u32>),
    Unknown,
}
