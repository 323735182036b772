//! Sees without BPF which functions this process enters, by breakpoints where probes would be.
//!
//! A breakpoint removes itself when it is hit, so nothing has to be stepped, and only first entries are seen.

use std::{
    ffi::c_void,
    io, mem, ptr,
    sync::{
        OnceLock,
        atomic::{AtomicU32, Ordering},
    },
};

use anyhow::{Result, ensure};

use crate::{
    arch::{Arch, Native},
    selftest::absent,
    sys::asm::code_changed,
};

type CodeUnit = <Native as Arch>::CodeUnit;

struct Site {
    name: &'static str,
    address: usize,
    original: CodeUnit,
    /// Its place in the order of entries, or 0 if it has not been entered.
    turn: AtomicU32,
}

static SITES: OnceLock<Vec<Site>> = OnceLock::new();
static TURNS: AtomicU32 = AtomicU32::new(0);

impl Site {
    fn write(&self, code: CodeUnit) {
        // SAFETY: `watch` has made the page writable, and the code is a breakpoint or what was there.
        unsafe {
            ptr::write_volatile(self.address as *mut CodeUnit, code);
            code_changed(self.address);
        }
    }
}

/// Chooses the functions, once in a process.
///
/// # Safety
///
/// Each address must be that of a function in a library that stays loaded.
pub unsafe fn watch(functions: impl Iterator<Item = (&'static str, *mut c_void)>) -> Result<()> {
    let (mut sites, page_bytes) = (Vec::<Site>::new(), rustix::param::page_size());
    for (name, address) in functions.map(|(name, address)| (name, address as usize)) {
        let (page, rights) = (address / page_bytes * page_bytes, libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC);
        // SAFETY: the page is code, and only gains a right.
        if unsafe { libc::mprotect(page as *mut c_void, page_bytes, rights) } != 0 {
            return absent(format!("this machine lets no process change its code: {}", io::Error::last_os_error()));
        }
        if sites.iter().all(|site| site.address != address) {
            // SAFETY: by this function's contract.
            let original = unsafe { *(address as *const CodeUnit) };
            sites.push(Site { name, address, original, turn: AtomicU32::new(0) });
        }
    }
    ensure!(SITES.set(sites).is_ok(), "functions are being watched already");
    // SAFETY: zeros are a valid `sigaction`, and the handler has the signature that `SA_SIGINFO` asks for.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_trap as *const () as usize, libc::SA_SIGINFO);
        ensure!(libc::sigaction(libc::SIGTRAP, &action, ptr::null_mut()) == 0, "cannot handle SIGTRAP");
    }
    Ok(())
}

/// Runs `call`, and returns the watched functions that any thread entered, in the order of their first entries.
pub fn entered_by(call: impl FnOnce() -> Result<()>) -> Result<Vec<&'static str>> {
    let sites = SITES.get().map_or(&[][..], Vec::as_slice);
    sites.iter().for_each(|site| site.write(Native::BREAKPOINT));
    let result = call();
    sites.iter().for_each(|site| site.write(site.original));
    let mut entered: Vec<_> = sites.iter().map(|site| (site.turn.swap(0, Ordering::SeqCst), site.name)).collect();
    entered.sort_unstable();
    result.map(|()| entered.into_iter().filter(|(turn, _)| *turn != 0).map(|(_, name)| name).collect())
}

extern "C" fn on_trap(_: libc::c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: with `SA_SIGINFO`, the third argument is the context to which the thread returns.
    let address = Native::back_to_breakpoint(unsafe { &mut *context.cast() });
    match SITES.get().and_then(|sites| sites.iter().find(|site| site.address == address)) {
        Some(site) => {
            site.write(site.original);
            site.turn.store(TURNS.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        }
        None => std::process::abort(),
    }
}
