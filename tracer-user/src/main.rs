fn main() -> std::process::ExitCode {
    // SAFETY: no thread has been started yet.
    unsafe { gputrace::cli::main() }
}
