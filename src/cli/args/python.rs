//! Flags of the Python CONTINUUM that are accepted and ignored, so that its scripts keep working.
//! None of them shows in the help.

use clap::Args;

#[derive(Args, Clone)]
pub struct PythonGlobalFlags {
    /// Has no effect, since no output has colour
    #[arg(long, global = true, hide = true, aliases = ["colour", "no-color", "no-colour"])]
    color: bool,
}

#[derive(Args)]
pub struct PythonVerifyFlags {
    /// Has no effect, since the indexes are always checked
    #[arg(long, hide = true)]
    index: bool,
    /// Has no effect, since every event is always checked
    #[arg(long, hide = true, value_name = "N")]
    deep: Option<Option<u64>>,
}

#[derive(Args)]
pub struct PythonCompactFlags {
    /// Has no effect, since compacting loses nothing
    #[arg(long, hide = true)]
    force: bool,
}
