//! One frame of a stack, and what kind of code it is.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{Arc, LazyLock},
};

use serde::Serialize;

use super::owner::Owner;
use crate::{
    probes::api,
    report::Role,
    symbols::{
        self, Location,
        python::sources::{self, PACKAGE_FOLDERS},
    },
    text,
};

/// Columns that a function's name gets in a one-line description.
const BRIEF_NAME: usize = 72;
/// The C++ libraries, the loader, and the parts of the C library that have no traced function.
const RUNTIME_MODULES: [&str; 9] =
    ["libpthread", "libdl.", "libdl-", "libstdc++", "libc++", "libgcc_s", "ld-linux", "ld-2.", "ld-musl"];
/// CPython, and the glue through which it calls C.
const INTERPRETER_MODULES: [&str; 6] = ["python", "libpython", "libpypy", "_ctypes.", "_cffi_backend.", "libffi"];
const INTERPRETER_FUNCTIONS: [&str; 4] = ["_Py", "PyEval_", "PyObject_", "PyRun_"];
/// The prefixes of library functions that are linked or inlined into the program's own file.
const SYSTEM_FUNCTIONS: [&str; 6] =
    ["std::", "__gnu_cxx::", "operator new", "cudart::", "__cudart", "libcudart_static"];
const STD_HEADERS: &str = "/include/c++/";
const CUDA_HEADER: &str = "/cuda_runtime.h";
/// Parts of the file names of the Python code that `torch.compile` and `torch.fx` generate.
const GENERATED_SOURCES: [&str; 2] = ["/torchinductor_", "<eval_with_key>"];

#[derive(Clone, Debug, Default, Serialize)]
pub struct Frame {
    pub function: Option<String>,
    /// The file's name, without its directory.
    pub module: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The offset in the module or, without a module, the address in memory.
    pub offset: Option<u64>,
    pub inlined: bool,
    /// Whether it is inside CUDA, or the C or C++ library.
    #[serde(skip)]
    pub(crate) system: bool,
    #[serde(skip)]
    pub(crate) role: Role,
    #[serde(skip)]
    pub(crate) interpreter: bool,
    #[serde(skip)]
    runtime: bool,
    #[serde(skip)]
    pub(crate) owner: Option<Owner>,
    /// The function's mangled name.
    #[serde(skip)]
    pub(crate) symbol: Option<String>,
    /// The full path of the module.
    #[serde(skip)]
    pub(crate) path: Option<Arc<str>>,
    /// The package that a line of Python was installed with, if that is outside `site-packages`.
    #[serde(skip)]
    package: Option<String>,
    /// A hash that is the same for all calls from one source line, whatever their addresses.
    #[serde(skip)]
    pub(super) line_hash: u64,
}

impl Frame {
    pub(crate) fn new(location: &Location, frame: &symbols::Frame, inlined: bool) -> Self {
        let function = frame.function.as_deref().unwrap_or_default();
        let module = location.module_name().unwrap_or_default();
        let file = frame.file.as_deref().unwrap_or_default();
        let among = |prefixes: &[&str], name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let native = module != crate::symbols::PYTHON_MODULE;
        let runtime =
            api::libc::LIBC.has_file(module) || among(&RUNTIME_MODULES, module) || function.starts_with("operator new");
        // Without a line number, only the address tells two calls in one function apart.
        let position = frame.line.ok_or(location.offset);
        let mut new = Self {
            function: frame.function.clone(),
            module: location.module_name().map(String::from),
            file: frame.file.clone(),
            line: frame.line,
            offset: native.then_some(location.offset),
            inlined: inlined && native,
            system: native
                && (runtime
                    || api::cuda::RUNTIME.has_file(module)
                    || api::cuda::DRIVER.has_file(module)
                    || among(&SYSTEM_FUNCTIONS, function)
                    || [STD_HEADERS, CUDA_HEADER].iter().any(|part| file.contains(part))
                    || api::row_for_symbol(function.as_bytes()).is_some()),
            role: if native { Role::of(function, module) } else { Role::None },
            interpreter: native && (among(&INTERPRETER_MODULES, module) || among(&INTERPRETER_FUNCTIONS, function)),
            runtime,
            owner: None,
            symbol: frame.symbol.clone(),
            path: location.module.clone(),
            package: location.package.clone(),
            line_hash: BuildHasherDefault::<DefaultHasher>::new().hash_one((module, function, file, position)),
        };
        new.owner = location.module_name().map(|module| Owner::of(module, function, new.python_package()));
        new
    }

    /// Returns the place of a call that Python code made, when the stack has none of its frames.
    pub(crate) fn unread_python() -> &'static Self {
        static FRAME: LazyLock<Frame> =
            LazyLock::new(|| Frame { function: Some("[Python code that was not read]".into()), ..Frame::default() });
        &FRAME
    }

    /// Says whether it is the native frame of an interpreter that is running Python code. PyPy's have no names.
    pub(crate) fn runs_python(&self) -> bool {
        let starts = |name: &Option<String>, prefix| name.as_ref().is_some_and(|name| name.starts_with(prefix));
        ["_PyEval_EvalFrame", "PyEval_Eval"].iter().any(|name| starts(&self.function, *name))
            || starts(&self.module, "libpypy")
    }

    pub fn is_python(&self) -> bool {
        self.module.as_deref() == Some(crate::symbols::PYTHON_MODULE)
    }

    /// Returns the installed package that a Python frame is in.
    pub(crate) fn python_package(&self) -> Option<&str> {
        let file = self.file.as_deref().filter(|_| self.is_python())?;
        let inside = PACKAGE_FOLDERS.iter().find_map(|folder| file.rsplit_once(folder));
        inside.and_then(|(_, inside)| inside.split(['/', '.']).next()).or(self.package.as_deref())
    }

    /// Says whether it is a line of Python that the user wrote: one that was neither installed nor generated.
    pub(crate) fn is_users_line(&self) -> bool {
        let Some(file) = self.file.as_deref().filter(|_| self.is_python()) else { return false };
        // An installer writes such a script to start a package's command.
        let is_launcher =
            file.rsplit_once('/').is_some_and(|(folder, name)| folder.ends_with("/bin") && !name.contains('.'))
                && self.function.as_deref() == Some("<module>");
        let is_generated = GENERATED_SOURCES.iter().any(|part| file.contains(part));
        !(is_launcher || is_generated || self.is_python_library() || self.python_package().is_some())
    }

    /// Names the framework or system library that the frame belongs to. Returns `None` if it may be the user's code.
    pub(crate) fn framework(&self) -> Option<&str> {
        if self.is_python() || self.interpreter {
            return (!self.is_users_line()).then(|| self.python_package().unwrap_or("Python"));
        }
        let (module, owner) = self.module.as_deref().zip(self.owner.as_ref())?;
        let is_installed = self.path.as_ref().is_some_and(|path| sources::is_in_package(path));
        let is_from = |source: &str| self.file.as_ref().is_some_and(|file| file.contains(source));
        if is_installed
            || self.runtime
            || api::pytorch::PYTORCH.has_file(module)
            || (owner.is_cuda && module.contains(".so"))
        {
            return Some(module);
        }
        // The rest is linked or inlined into a file that may be the user's, so the file's name would mislead.
        match self.role {
            Role::Pool(pool) => Some(pool.name()),
            _ if owner.is_cuda || is_from(CUDA_HEADER) => Some("libcudart"),
            _ if self.is_start_up() => Some("libc"),
            _ if is_from(STD_HEADERS) || self.function.as_ref().is_some_and(|it| it.starts_with("std::")) => {
                Some("std")
            }
            _ => self.is_plumbing().then_some(module),
        }
    }

    /// Returns the node of PyTorch's backward pass that a native frame runs.
    pub(crate) fn autograd_node(&self) -> Option<&str> {
        autograd_node(self.function.as_deref().filter(|_| !self.is_python())?)
    }

    /// Says whether it is in Python's standard library.
    pub(crate) fn is_python_library(&self) -> bool {
        let file = self.file.as_deref().filter(|_| self.is_python()).unwrap_or_default();
        sources::is_below_library(file) && self.python_package().is_none()
    }

    /// Says whether it is in the C or C++ library, the loader or an allocator, which all allocate for their caller.
    pub(crate) fn is_language_runtime(&self) -> bool {
        self.runtime
    }

    /// Says whether it is the C library's code around `main` or a thread's function, which every stack has.
    pub(crate) fn is_start_up(&self) -> bool {
        let function = self.function.as_deref().unwrap_or_default();
        function.starts_with("__libc_start_")
            || matches!(function, "_start" | "start_thread" | "clone" | "__clone" | "clone3" | "__clone3")
    }

    pub(crate) fn is_operator_new(&self) -> bool {
        self.function.as_ref().is_some_and(|function| function.starts_with("operator new"))
    }

    /// Returns the function, or else `module+0xOFFSET`.
    pub fn name(&self) -> String {
        match (&self.function, &self.module, self.offset) {
            (Some(function), ..) => function.clone(),
            (None, Some(module), Some(offset)) => format!("{module}+{offset:#x}"),
            (None, None, Some(address)) => format!("{address:#x}"),
            (None, _, None) => "(unknown frame)".into(),
        }
    }

    /// Returns [`Self::name`] without a parameter list.
    pub fn short_name(&self) -> String {
        self.function.as_deref().map_or_else(|| self.name(), |function| without_parameters(function).into())
    }

    /// Returns `file:line`, or else the module if the name does not show it.
    pub fn source(&self) -> Option<String> {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => Some(format!("{file}:{line}")),
            (Some(file), None) => Some(file.clone()),
            (None, _) => self.function.as_ref().and(self.module.clone()),
        }
    }

    /// Returns [`Self::source`] without a directory.
    pub fn short_source(&self) -> Option<String> {
        self.source()?.rsplit('/').next().map(String::from)
    }

    /// Returns text such as `load_batch (train.c:12)`.
    pub fn brief(&self) -> String {
        if let Some(node) = self.autograd_node() {
            return format!("{} (backward pass)", text::elide(node, BRIEF_NAME));
        }
        let source = self.short_source().map(|source| format!(" ({source})")).unwrap_or_default();
        format!("{}{source}", text::elide(&self.short_name(), BRIEF_NAME))
    }

    /// Says whether it is inside CUDA, the C or C++ library, or a caching allocator.
    pub fn is_plumbing(&self) -> bool {
        self.system || self.role != Role::None
    }
}

pub(crate) fn without_parameters(function: &str) -> &str {
    let plain = function.strip_suffix(" const").unwrap_or(function);
    if !plain.ends_with(')') {
        return function;
    }
    let mut depth = 0isize;
    let open = plain.bytes().rposition(|byte| {
        depth += isize::from(byte == b')') - isize::from(byte == b'(');
        depth == 0
    });
    open.filter(|open| *open > 0).map_or(function, |open| &plain[..open])
}

/// The name of the place when the autograd engine allocates for itself.
pub(super) const ENGINE: &str = "autograd engine";

/// Returns the name of the autograd node that a native function runs, such as `AddmmBackward0`.
fn autograd_node(function: &str) -> Option<&str> {
    let inside = function.strip_prefix("torch::autograd::")?;
    if inside.starts_with("Engine::evaluate_function") {
        // The engine allocates for itself when it adds up the gradients that reach one input.
        return Some(ENGINE);
    }
    let (class, _) = inside.split_once("::apply")?;
    Some(class.strip_prefix("generated::").unwrap_or(class))
        .filter(|class| !class.contains("::") || class.contains('<'))
}
