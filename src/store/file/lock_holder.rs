//! Finds the process that holds a ledger file's write lock, on a system that has Linux's `/proc`.

use std::fs;
use std::path::Path;

use crate::model::text::printable;

/// Names another process that has a write lock on the file, as in `process 41 (continuum, stopped)`.
/// Only processes that this user may inspect are found.
pub fn describe(ledger: &Path) -> Option<String> {
    let ids = fs::read_dir("/proc").ok()?.flatten();
    let mut ids = ids.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let id = ids.find(|id| *id != std::process::id() && has_write_lock(*id, ledger))?;
    let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    let state = if field("State:")?.starts_with(['T', 't']) { ", stopped" } else { "" };
    Some(format!("process {id} ({}{state})", printable(field("Name:")?)))
}

/// redb's locks belong to an open file and not to a process, so `/proc/locks` names nobody.
fn has_write_lock(process: u32, ledger: &Path) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    descriptors
        .filter(|descriptor| descriptor.path().read_link().is_ok_and(|file| file == ledger))
        .filter_map(|descriptor| {
            let number = descriptor.file_name();
            fs::read_to_string(format!("/proc/{process}/fdinfo/{}", number.display())).ok()
        })
        .any(|info| info.lines().any(|line| line.starts_with("lock:") && line.contains("WRITE")))
}
