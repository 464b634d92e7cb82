//! Catches the signals that stop a server, and SIGHUP, which reloads a gateway's config.

pub use system::{Hangups, StopSignals};

#[cfg(unix)]
mod system {
    use std::io;

    use tokio::signal::unix::{Signal, SignalKind, signal};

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
