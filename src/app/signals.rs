//! The signals that stop the gateway, and the one that reloads its config.

pub use system::{Hangups, Stops};

#[cfg(unix)]
mod system {
    use std::io;

    use tokio::signal::unix::{Signal, SignalKind, signal};

    pub struct Stops([Signal; 2]);

    impl Stops {
        pub fn new() -> io::Result<Self> {
            Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
        }

        pub async fn next(&mut self) {
            let [interrupt, terminate] = &mut self.0;
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        }
    }

    /// By default there are none.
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

    pub struct Stops;

    impl Stops {
        pub fn new() -> io::Result<Self> {
            Ok(Self)
        }

        pub async fn next(&mut self) {
            if tokio::signal::ctrl_c().await.is_err() {
                std::future::pending().await
            }
        }
    }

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
