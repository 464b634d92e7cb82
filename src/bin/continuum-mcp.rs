//! Runs `continuum mcp`. This binary exists because MCP clients that were set up for the Python
//! CONTINUUM start a program named `continuum-mcp`.

use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let name = format!("continuum{}", std::env::consts::EXE_SUFFIX);
    let program = match std::env::current_exe() {
        Ok(own_path) => own_path.with_file_name(name),
        Err(_) => name.into(),
    };
    let mut command = Command::new(&program);
    command.arg("mcp").args(std::env::args_os().skip(1));
    #[cfg(unix)]
    let error = std::os::unix::process::CommandExt::exec(&mut command);
    #[cfg(not(unix))]
    let error = match command.status() {
        Ok(status) => return ExitCode::from(status.code().map_or(1, |code| code as u8)),
        Err(error) => error,
    };
    eprintln!("error: {}: {error}; keep continuum-mcp beside it", program.display());
    ExitCode::FAILURE
}
