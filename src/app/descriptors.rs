//! The limit on open files.

pub use system::{as_inherited, raise};

#[cfg(unix)]
mod system {
    use std::sync::LazyLock;

    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    static INHERITED: LazyLock<Rlimit> = LazyLock::new(|| getrlimit(Resource::Nofile));

    /// Takes as many as the system allows, and says how many that is, if it has a limit.
    pub fn raise() -> Option<usize> {
        // If it is refused, the limit is as it was.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: INHERITED.maximum, ..*INHERITED });
        getrlimit(Resource::Nofile).current?.try_into().ok()
    }

    /// For starting a command: a high limit breaks some, such as those that use `select`.
    pub fn as_inherited<T>(start: impl FnOnce() -> T) -> T {
        let _ = setrlimit(Resource::Nofile, *INHERITED);
        (start(), raise()).0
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
