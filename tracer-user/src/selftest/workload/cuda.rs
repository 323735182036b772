//! Loads the driver or the runtime, calls it, and keeps count of the calls.

use std::{
    collections::BTreeMap,
    ffi::{CStr, OsStr, c_void},
    mem::{ManuallyDrop, MaybeUninit},
    ptr,
    sync::Mutex,
};

use anyhow::{Context, Result};
use libloading::Library;
use serde_json::{Value, json};

pub use self::api::*;
use crate::{probes::api as table, selftest::absent};

macro_rules! constants {
    ($($name:ident = $value:literal;)*) => {
        $(#[allow(non_upper_case_globals)] pub const $name: u32 = $value;)*
    };
}

macro_rules! functions {
    ($($name:ident($($parameter:ident: $kind:ty),*);)*) => {
        impl super::Cuda {$(
            /// # Safety
            ///
            /// The arguments must be what NVIDIA documents for this function.
            pub unsafe fn $name(&self, $($parameter: $kind),*) -> anyhow::Result<()> {
                let address = self.require(stringify!($name))?;
                // SAFETY: a test compares the signature with the header's, and the caller vouches for the arguments.
                let status = unsafe {
                    std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($kind),*) -> u32>(address)($($parameter),*)
                };
                self.outcome(stringify!($name), status)
            }
        )*}
    };
}

#[path = "api.rs"]
mod api;

#[derive(Debug, thiserror::Error)]
#[error("{function} gave error {status}{name}")]
pub struct Refusal {
    function: &'static str,
    pub status: u32,
    name: String,
}

pub struct Cuda {
    /// The driver's threads run on, so it is never unloaded.
    library: ManuallyDrop<Library>,
    /// The calls and the errors of each traced function, by its name in a report.
    tally: Mutex<BTreeMap<&'static str, [u64; 2]>>,
}

/// Makes a call that has one result, and returns that.
///
/// # Safety
///
/// If the call succeeds, it must have written the result.
pub unsafe fn out<T>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut result = MaybeUninit::zeroed();
    call(result.as_mut_ptr())?;
    // SAFETY: by this function's contract.
    Ok(unsafe { result.assume_init() })
}

impl Cuda {
    pub fn load(name: impl AsRef<OsStr>) -> Result<Self> {
        // SAFETY: these are NVIDIA's libraries, which any program may load.
        let library = unsafe { Library::new(name) }?;
        Ok(Self { library: ManuallyDrop::new(library), tally: Mutex::default() })
    }

    /// Loads the driver without initialising it.
    pub fn load_driver() -> Result<Self> {
        Self::load("libcuda.so.1")
    }

    pub fn driver() -> Result<Self> {
        let cuda = Self::load_driver()?;
        // SAFETY: no flag is defined.
        unsafe { cuda.cuInit(0) }?;
        Ok(cuda)
    }

    /// Loads the driver, and makes the first device's primary context current.
    pub fn in_context() -> Result<Self> {
        let cuda = Self::driver()?;
        cuda.enter(0)?;
        Ok(cuda)
    }

    /// Makes a device's primary context current.
    pub fn enter(&self, ordinal: i32) -> Result<()> {
        let device = self.device(ordinal)?;
        // SAFETY: the context is the one that the first call gives.
        unsafe { self.cuCtxSetCurrent(out(|context| self.cuDevicePrimaryCtxRetain(context, device))?) }
    }

    pub fn device(&self, ordinal: i32) -> Result<i32> {
        // SAFETY: the call writes its result.
        unsafe { out(|device| self.cuDeviceGet(device, ordinal)) }
    }

    /// Reads an attribute of the first device.
    pub fn attribute(&self, attribute: u32) -> Result<i32> {
        let device = self.device(0)?;
        // SAFETY: the call writes its result.
        unsafe { out(|value| self.cuDeviceGetAttribute(value, attribute, device)) }
    }

    /// Returns a device's UUID as NVML spells it. For a MIG instance, it is the whole GPU's.
    pub fn uuid(&self, ordinal: i32) -> Result<String> {
        let device = self.device(ordinal)?;
        // SAFETY: the call writes its result.
        let bytes = unsafe { out(|uuid| self.cuDeviceGetUuid(uuid, device)) }?;
        let digits = format!("{:032x}", u128::from_be_bytes(bytes));
        Ok(format!("GPU-{}", [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-")))
    }

    pub fn allocate(&self, bytes: u64) -> Result<u64> {
        // SAFETY: the call writes its result.
        unsafe { out(|address| self.cuMemAlloc_v2(address, bytes)) }
    }

    /// Free memory on the current device, which other processes change too.
    pub fn free_bytes(&self) -> Result<u64> {
        // SAFETY: the call writes both results.
        unsafe { out(|free| self.cuMemGetInfo_v2(free, &mut 0)) }
    }

    pub fn export(&self, symbol: &str) -> Option<*mut c_void> {
        // SAFETY: the symbol is only taken as an address.
        unsafe { self.library.get::<*mut c_void>(symbol.as_bytes()) }.ok().map(|address| *address)
    }

    /// Returns the calls made since the last tally, as `{name: [count, errors]}`.
    pub fn take_tally(&self) -> Value {
        json!(self.tally.lock().map(|mut tally| std::mem::take(&mut *tally)).unwrap_or_default())
    }

    fn require(&self, symbol: &str) -> Result<*mut c_void> {
        self.export(symbol).map_or_else(|| absent(format!("the library is too old to have {symbol}")), Ok)
    }

    fn outcome(&self, function: &'static str, status: u32) -> Result<()> {
        let row = table::row_for_symbol(function.as_bytes()).filter(|row| !row.is_internal());
        if let (Some(row), Ok(mut tally)) = (row, self.tally.lock()) {
            let [count, errors] = tally.entry(row.name).or_default();
            (*count, *errors) = (*count + 1, *errors + u64::from(status != 0));
        }
        match status {
            0 => Ok(()),
            CUDA_ERROR_NOT_SUPPORTED => absent(format!("{function} is not supported here")),
            _ => {
                let name = (function != "cuGetErrorName").then(|| self.error_name(status).ok()).flatten();
                Err(Refusal { function, status, name: name.map(|name| format!(", {name}")).unwrap_or_default() }.into())
            }
        }
    }

    fn error_name(&self, status: u32) -> Result<String> {
        let mut name = ptr::null();
        // SAFETY: the call gives a terminated string that is never freed, or leaves the pointer null.
        unsafe {
            self.cuGetErrorName(status, &mut name)?;
            Ok(CStr::from_ptr(name.as_ref().context("it has no name")?).to_string_lossy().into_owned())
        }
    }
}

/// The file that holds `address`, and the symbol that is exported at exactly that address, if there is one.
pub fn locate(address: *mut c_void) -> Option<(String, Option<String>)> {
    let mut found = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: `dladdr` takes any address, and on success fills `found` with null or terminated strings.
    unsafe {
        let found = (libc::dladdr(address, found.as_mut_ptr()) != 0).then(|| found.assume_init())?;
        let text = |name: *const libc::c_char| Some(CStr::from_ptr(name.as_ref()?).to_string_lossy().into_owned());
        Some((text(found.dli_fname)?, text(found.dli_sname).filter(|_| found.dli_saddr == address)))
    }
}
