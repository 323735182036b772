//! Follows the kernels and modules that a program finds without giving a name, as by enumerating a library or asking
//! for its module.

use gputrace_ebpf::{plan::slot, record::Call};

use super::{MAX_MODULES, read_name};
use crate::{
    collect::tracee::{Tracee, handles::Binding},
    probes::api::{Found, slots},
};

/// Records the handles that such a call has returned.
pub fn follow(tracee: &mut Tracee, found: Found, call: &Call) {
    let Some(handle) = call.value(slot::HANDLE).filter(|_| call.has(Call::RETURNED) && call.status == 0) else {
        return;
    };
    let image = call.value(slot::MODULE).and_then(|module| tracee.handles.modules.get(&module).cloned());
    match found {
        Found::Module => match image.filter(|_| tracee.handles.modules.len() < MAX_MODULES) {
            Some(image) => _ = tracee.handles.modules.insert(handle, image),
            None => _ = tracee.handles.modules.remove(&handle),
        },
        Found::Kernels => {
            let count = call.value(slots::ROOM).unwrap_or(0) as usize;
            for handle in slots::KERNELS.into_iter().take(count).filter_map(|slot| call.value(slot)) {
                tracee.handles.rebind(handle, image.clone().map(Binding::Enumerated));
            }
        }
        Found::Name => {
            let image = match tracee.handles.bindings.get(&handle) {
                Some(Binding::Enumerated(image)) => Some(image.clone()),
                // It has a name already, or stands for a handle that may have one.
                Some(_) => return,
                None => None,
            };
            if let Some(name) = call.value(slot::NAMED_BY).and_then(|address| read_name(tracee, address)) {
                tracee.handles.rebind(handle, Some(Binding::Named(name, image)));
            }
        }
    }
}
