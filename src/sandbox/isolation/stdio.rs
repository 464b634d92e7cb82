//! The stdin and the terminal that an isolated command shares with the outside.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;

use nix::sys::signal::{SigSet, Signal};
use rustix::process::{getpgrp, test_kill_process_group};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

/// Returns the stdin to give to the command. If our stdin is a regular file, the command gets a pipe
/// with the file's content instead, since it could reopen the file for writing through `/dev/stdin`.
pub fn stdin_for_command() -> io::Result<OwnedFd> {
    let mut file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let file_type = file.metadata()?.file_type();
    if file_type.is_dir() {
        return Err(io::Error::other("stdin is a directory"));
    }
    if !file_type.is_file() {
        return Ok(file.into());
    }
    let (reader, mut writer) = io::pipe()?;
    let mut offset = file.stream_position()?;
    // `read_at` leaves the file's own position alone, since a shell may be reading the file too.
    let copy = move || {
        let mut chunk = vec![0; 64 * 1024];
        loop {
            let length = file.read_at(&mut chunk, offset)?;
            if length == 0 {
                return io::Result::Ok(());
            }
            writer.write_all(&chunk[..length])?;
            offset += length as u64;
        }
    };
    std::thread::Builder::new().name("stdin".into()).spawn(copy)?;
    Ok(reader.into())
}

/// Opens this process's controlling terminal, if it has one.
pub fn terminal() -> Option<File> {
    File::open("/dev/tty").ok()
}

/// Makes our process group the terminal's foreground group, if the current foreground group is gone.
/// A shell inside the namespaces cannot hand the terminal back itself when it ends, because it
/// cannot see our process group.
pub fn take_back_terminal(terminal: &File) -> io::Result<()> {
    if test_kill_process_group(tcgetpgrp(terminal)?) == Err(rustix::io::Errno::SRCH) {
        // A background process that takes the terminal would otherwise be stopped by this signal.
        SigSet::from(Signal::SIGTTOU).thread_block()?;
        tcsetpgrp(terminal, getpgrp())?;
    }
    Ok(())
}
