//! Fills a hidden directory with git's copies of the files that git tracks there. Without those,
//! git would take the files for deleted, and the command's next commit would remove the gateway's
//! config from the repository.
//!
//! The command may have configured git to run programs. So this runs only after init has given up
//! its privileges, and it shows nothing that the command could not have asked git for itself.

use std::fs;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const MAX_FILES: usize = 256;
const MAX_OUTPUT_BYTES: u64 = 16 * 1024 * 1024;

/// The read-only file system that is mounted over a hidden directory.
pub struct DirectoryCover {
    pub path: PathBuf,
    /// A second mount of the same file system, which is writable and which the command cannot reach.
    pub writable_mount: OwnedFd,
}

impl DirectoryCover {
    /// Copies the tracked files from git's index into the cover. This fails if git is not installed,
    /// which does no harm, since nothing can then take the files for deleted.
    pub fn show_tracked_files(self) -> io::Result<()> {
        let Some(parent) = self.path.parent().filter(|parent| is_in_repository(parent)) else {
            return Ok(());
        };
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let listing = git(parent, &["ls-files", "-z", "--stage", "--", &name])?;
        let cover = PathBuf::from(format!("/proc/self/fd/{}", self.writable_mount.as_raw_fd()));
        for entry in String::from_utf8_lossy(&listing).split('\0').take(MAX_FILES) {
            // An entry is "MODE HASH STAGE", a tab, and the path. Links and submodules are skipped.
            let Some((details, path)) = entry.split_once('\t') else { continue };
            let mode = match details.split(' ').next() {
                Some("100644") => 0o644,
                Some("100755") => 0o755,
                _ => continue,
            };
            let copy = cover.join(Path::new(path).strip_prefix(&*name).map_err(io::Error::other)?);
            fs::create_dir_all(copy.parent().unwrap_or(&cover))?;
            fs::write(&copy, git(parent, &["cat-file", "--filters", &format!(":./{path}")])?)?;
            fs::set_permissions(&copy, fs::Permissions::from_mode(mode))?;
        }
        // Until the index has the copies' inodes, `git reset --hard` tries to overwrite the copies.
        git(parent, &["add", "--refresh", "--", &name])?;
        Ok(())
    }
}

fn is_in_repository(directory: &Path) -> bool {
    directory.ancestors().any(|ancestor| ancestor.join(".git").exists())
}

/// Runs git in `directory`, and returns its output.
fn git(directory: &Path, args: &[&str]) -> io::Result<Vec<u8>> {
    let mut git = Command::new("git")
        .args(["--literal-pathspecs", "-c", "core.fsmonitor="])
        .args(args)
        .current_dir(directory)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let mut output = Vec::new();
    if let Some(stdout) = git.stdout.take() {
        stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut output)?;
    }
    if !git.wait()?.success() {
        return Err(io::Error::other("git failed"));
    }
    Ok(output)
}
