//! Turns addresses into names of functions and kernels. It runs on a thread of its own, since reading a large file's
//! debug information can take seconds.

use std::{
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use rustc_hash::FxHashMap;

use super::{
    Code, Elf, FileId, Image, Location, LocationId, Module, demangle, demangle::kernel_of_stub,
    device_code::DeviceCode, jit::Generated, names::Names,
};
use crate::{progress::Progress, target::Process};

/// Demangling and debug information recurse as deep as the names nest.
const STACK_BYTES: usize = 64 << 20;

pub enum Question {
    Location(LocationId, u64),
    /// Which kernel has its host stub at this address of the file?
    KernelAt(KernelId, u64),
    /// Which kernel did the code at this address of the file launch by this opaque handle?
    KernelOfHandle {
        kernel: KernelId,
        caller: u64,
        handle: u64,
    },
}

pub enum Answer {
    Location(LocationId, Location),
    Kernel(KernelId, String),
    Code(KernelId, Code),
    /// A sentence on debug data that is missing or cannot be read.
    Note(String),
}

enum Job {
    Question(Module, Question),
    /// Finds a kernel's resources, given its image and its mangled name.
    Code(KernelId, Image, Vec<u8>),
    /// Names JIT-compiled code, given its address in memory.
    Generated(LocationId, Generated, u64),
    OnlyKernel(KernelId, Image),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct KernelId(pub u32);

pub struct Symbolizer {
    /// Each question holds its file open, so the answer does not depend on the target living on.
    questions: mpsc::Sender<(Arc<Process>, Job)>,
    answers: mpsc::Receiver<Vec<Answer>>,
    unanswered: usize,
}

impl Symbolizer {
    pub fn start() -> std::io::Result<Self> {
        let (questions, asked) = mpsc::channel();
        let (answer, answers) = mpsc::channel();
        thread::Builder::new().name("names".into()).stack_size(STACK_BYTES).spawn(move || work(&asked, &answer))?;
        Ok(Self { questions, answers, unanswered: 0 })
    }

    pub fn ask(&mut self, process: &Arc<Process>, module: &Module, question: Question) {
        self.send(process, Job::Question(module.clone(), question));
    }

    /// Asks what a kernel uses, according to the cubins of its image.
    pub fn ask_for_code(&mut self, process: &Arc<Process>, kernel: KernelId, image: Image, symbol: Vec<u8>) {
        self.send(process, Job::Code(kernel, image, symbol));
    }

    pub(crate) fn ask_for_generated(&mut self, process: &Arc<Process>, id: LocationId, code: Generated, address: u64) {
        self.send(process, Job::Generated(id, code, address));
    }

    /// Asks for the name and the code of a kernel of an image, which are known if the image has no other.
    pub(crate) fn ask_for_only_kernel(&mut self, process: &Arc<Process>, kernel: KernelId, image: Image) {
        self.send(process, Job::OnlyKernel(kernel, image));
    }

    fn send(&mut self, process: &Arc<Process>, job: Job) {
        self.unanswered += 1;
        // If the thread has died, the question stays unanswered, and the report says so.
        let _ = self.questions.send((process.clone(), job));
    }

    /// Passes on answers until none has come for `timeout`, showing progress. Returns how many questions are still open.
    pub fn collect(&mut self, timeout: Duration, mut found: impl FnMut(Answer)) -> usize {
        let asked = self.unanswered;
        let progress =
            if timeout.is_zero() || asked == 0 { Progress::default() } else { Progress::start("looking up names") };
        while self.unanswered != 0 {
            progress.set((asked - self.unanswered) as u64, asked as u64);
            let Ok(answer) = self.answers.recv_timeout(timeout) else { break };
            self.unanswered -= 1;
            answer.into_iter().for_each(&mut found);
        }
        self.unanswered
    }
}

fn work(asked: &mpsc::Receiver<(Arc<Process>, Job)>, answers: &mpsc::Sender<Vec<Answer>>) {
    let mut files: FxHashMap<FileId, Names> = FxHashMap::default();
    let mut device_code = DeviceCode::default();
    while let Ok(first) = asked.recv() {
        let mut used: FxHashMap<FileId, Arc<Elf>> = FxHashMap::default();
        for (process, job) in std::iter::once(first).chain(asked.try_iter()) {
            let found = match job {
                Job::Question(module, question) => {
                    let names = files.entry(module.elf.id).or_insert_with(|| {
                        let names = Names::load(&module.elf, &process);
                        names.elf().release_pages();
                        names
                    });
                    used.insert(module.elf.id, module.elf.clone());
                    answer(names, &mut device_code, &process, &module, question).unwrap_or_default()
                }
                Job::Generated(id, code, address) => vec![Answer::Location(id, code.location(address))],
                Job::OnlyKernel(kernel, image) => match device_code.only_kernel(&process, &image) {
                    Ok((symbol, code)) => vec![Answer::Kernel(kernel, demangle(&symbol)), Answer::Code(kernel, code)],
                    Err(reason) => vec![Answer::Code(kernel, Code::Missing(reason))],
                },
                Job::Code(kernel, image, symbol) => {
                    vec![Answer::Code(kernel, device_code.code(&process, &image, &symbol))]
                }
            };
            if answers.send(found).is_err() {
                return;
            }
        }
        for (id, elf) in used {
            elf.release_pages();
            files[&id].elf().release_pages();
        }
    }
}

fn answer(
    names: &mut Names,
    device_code: &mut DeviceCode,
    process: &Process,
    module: &Module,
    question: Question,
) -> Option<Vec<Answer>> {
    let elf = &module.elf;
    let (kernel, symbol) = match question {
        Question::Location(id, offset) => {
            let (path, frames) = (&elf.path, names.frames(offset, process));
            let location = Location { module: Some(path.clone()), offset, frames, package: None };
            let notes = names.new_problems().map(|problem| Answer::Note(problem.text(path)));
            return Some(notes.chain([Answer::Location(id, location)]).collect());
        }
        Question::KernelAt(kernel, address) => {
            let by_symbol = || Some(names.function(address).filter(|(start, _)| *start == address)?.1);
            // The stub of a static kernel has another symbol than the kernel.
            (kernel, device_code.registrations(elf).name_of_stub(elf, address).or_else(by_symbol)?)
        }
        Question::KernelOfHandle { kernel, caller, handle } => {
            let memory = process.memory();
            let word = |address: u64| memory.as_ref()?.word(address.wrapping_add(module.bias));
            let holds_handle = |address| word(address) == Some(handle);
            let by_stub = || names.function(caller).and_then(|(_, name)| kernel_of_stub(name));
            // A stub that was inlined into its caller still has the static variable in which it keeps the handle.
            let by_variable = || {
                let variables = names.elf().symbols().filter(|symbol| !symbol.is_function() && symbol.size() == 8);
                variables
                    .filter(|symbol| symbol.name_starts_with(b"_ZZ") && symbol.name().ends_with(b"E8__handle"))
                    .find(|symbol| holds_handle(symbol.address()))
                    .and_then(|symbol| kernel_of_stub(symbol.name()))
            };
            let registered = device_code.registrations(elf).name_of_handle(elf, caller, holds_handle);
            (kernel, registered.or_else(|| Some(device_code.as_registered(elf, by_stub().or_else(by_variable)?)))?)
        }
    };
    let code = device_code.code(process, &Image::Registered(elf.clone()), symbol);
    Some(vec![Answer::Kernel(kernel, demangle(symbol)), Answer::Code(kernel, code)])
}
