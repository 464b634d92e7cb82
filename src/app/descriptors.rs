//! The limit on open files. A gateway raises it for itself, but not for the commands it starts.

pub use system::{as_inherited, raise};

#[cfg(unix)]
mod system {
    use std::sync::LazyLock;

    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    /// The limit that this process started with.
    static INHERITED: LazyLock<Rlimit> = LazyLock::new(|| getrlimit(Resource::Nofile));

    /// Raises the limit as far as the system allows. Returns the new limit, or `None` if there is
    /// no limit.
    pub fn raise() -> Option<usize> {
        // If the system refuses, the old limit stays, and is returned below.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: INHERITED.maximum, ..*INHERITED });
        getrlimit(Resource::Nofile).current?.try_into().ok()
    }

    /// Runs `start` under the original limit, so that a command that it starts inherits that one.
    /// A high limit breaks some programs, such as those that use `select`.
    pub fn as_inherited<T>(start: impl FnOnce() -> T) -> T {
        let _ = setrlimit(Resource::Nofile, *INHERITED);
        let started = start();
        raise();
        started
    }
}

#[cfg(not(unix))]
mod system {
    pub fn raise() -> Option<usize> {
        None
    }

    pub fn as_inherited<T>(start: impl FnOnce() -> T) -> T {
        start()
    }
}
