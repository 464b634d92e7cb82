//! Catches the signals that stop a server, SIGHUP, which reloads a gateway's config, and Ctrl-Z.

pub use system::{Hangups, StopSignals, suspend_only_between_commits};

#[cfg(unix)]
mod system {
    use std::io;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use nix::unistd::{getpgrp, getsid};
    use signal_hook::consts::{SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN};
    use signal_hook::flag::register_usize;
    use signal_hook::iterator::Signals;
    use tokio::signal::unix::{Signal, SignalKind, signal};

    use crate::sandbox::signals::not_ignored;
    use crate::store::between_commits;

    /// Puts off Ctrl-Z, and the stop of a background job that reads its terminal, until the commit
    /// that is under way has ended.
    pub fn suspend_only_between_commits() -> io::Result<()> {
        // No shell could resume the first process group of a session, as under `ssh -t`, so the system
        // ignores these signals there. It would not ignore the SIGSTOP that stands in for them.
        if getsid(None) == Ok(getpgrp()) {
            return Ok(());
        }
        let stops = not_ignored([SIGTSTP, SIGTTIN]);
        // The latest signal counts, so that a SIGCONT cancels a stop that is still waiting.
        let is_wanted = Arc::new(AtomicUsize::new(0));
        register_usize(SIGCONT, is_wanted.clone(), 0)?;
        for stop in &stops {
            register_usize(*stop, is_wanted.clone(), 1)?;
        }
        let mut signals = Signals::new(stops)?;
        let suspend = move || {
            if is_wanted.load(Ordering::SeqCst) == 1 {
                drop(signal_hook::low_level::raise(SIGSTOP));
            }
        };
        let listen = move || signals.forever().for_each(|_| between_commits(&suspend));
        std::thread::Builder::new().name("suspending".into()).spawn(listen).map(drop)
    }

    /// Catches SIGINT and SIGTERM from the moment that it is made.
    pub struct StopSignals {
        interrupt: Signal,
        terminate: Signal,
    }

    impl StopSignals {
        pub fn new() -> io::Result<Self> {
            Ok(Self {
                interrupt: signal(SignalKind::interrupt())?,
                terminate: signal(SignalKind::terminate())?,
            })
        }

        /// Waits for either signal.
        pub async fn next(&mut self) {
            tokio::select! {
                _ = self.interrupt.recv() => {}
                _ = self.terminate.recv() => {}
            }
        }
    }

    /// Catches SIGHUP. The default value catches nothing, and its `next` never completes.
    #[derive(Default)]
    pub struct Hangups(Option<Signal>);

    impl Hangups {
        pub fn new() -> io::Result<Self> {
            signal(SignalKind::hangup()).map(Some).map(Self)
        }

        pub async fn next(&mut self) {
            match &mut self.0 {
                Some(signal) => drop(signal.recv().await),
                None => std::future::pending().await,
            }
        }
    }
}

#[cfg(not(unix))]
mod system {
    use std::io;

    /// This system has no Ctrl-Z.
    pub fn suspend_only_between_commits() -> io::Result<()> {
        Ok(())
    }

    /// Catches Ctrl-C.
    pub struct StopSignals;

    impl StopSignals {
        pub fn new() -> io::Result<Self> {
            Ok(Self)
        }

        pub async fn next(&mut self) {
            if tokio::signal::ctrl_c().await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// This system has no SIGHUP, so `next` never completes.
    #[derive(Default)]
    pub struct Hangups(());

    impl Hangups {
        pub fn new() -> io::Result<Self> {
            Ok(Self(()))
        }

        pub async fn next(&mut self) {
            std::future::pending().await
        }
    }
}
