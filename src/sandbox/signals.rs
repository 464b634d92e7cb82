//! The signals that `exec` catches, to pass them on to its command.

use std::io;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// SIGINT, which Ctrl-C sends.
pub const INTERRUPT: i32 = 2;
const HANGUP: i32 = 1;
const QUIT: i32 = 3;
const TERMINATE: i32 = 15;

/// A signal that this process has received.
pub struct CaughtSignal {
    pub number: i32,
    /// True for Ctrl-C and Ctrl-\. The terminal sends those to the command as well, so they must not
    /// be passed on a second time.
    pub is_from_terminal: bool,
}

impl CaughtSignal {
    pub fn asks_to_stop(&self) -> bool {
        matches!(self.number, INTERRUPT | TERMINATE)
    }
}

/// The queue of signals that have been caught.
pub struct Signals {
    queue: UnboundedReceiver<CaughtSignal>,
    /// Whether a signal that is meant to end a process has been taken from the queue.
    has_seen_stop: bool,
}

impl Signals {
    /// Starts catching signals. From then on they no longer end this process.
    pub fn catch() -> io::Result<Self> {
        let (sender, receiver) = unbounded_channel();
        listen(sender)?;
        Ok(Self { queue: receiver, has_seen_stop: false })
    }

    /// Waits for the next signal.
    pub async fn next(&mut self) -> CaughtSignal {
        match self.queue.recv().await {
            Some(caught) => self.note(caught),
            None => std::future::pending().await,
        }
    }

    /// Discards the signals that have been caught so far.
    pub fn forget_earlier(&mut self) {
        while let Ok(caught) = self.queue.try_recv() {
            self.note(caught);
        }
    }

    /// Whether any signal so far was meant to end this process. This empties the queue.
    pub fn has_been_told_to_stop(&mut self) -> bool {
        self.forget_earlier();
        self.has_seen_stop
    }

    fn note(&mut self, caught: CaughtSignal) -> CaughtSignal {
        self.has_seen_stop |= matches!(caught.number, HANGUP | INTERRUPT | QUIT | TERMINATE);
        caught
    }
}

/// The signals that are passed on to the command.
#[cfg(unix)]
pub(super) const PASSED_ON: [i32; 6] = {
    use signal_hook::consts::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2]
};

#[cfg(unix)]
fn listen(sender: UnboundedSender<CaughtSignal>) -> io::Result<()> {
    use signal_hook::consts::{SIGINT, SIGQUIT};
    use signal_hook::iterator::SignalsInfo;
    use signal_hook::iterator::exfiltrator::WithOrigin;

    // A signal that is ignored, as SIGHUP is under nohup, must not be caught here, or the command
    // would no longer ignore it.
    let wanted = not_ignored(PASSED_ON);
    let mut signals = SignalsInfo::<WithOrigin>::new(wanted)?;
    let relay = move || {
        signals.forever().try_for_each(|origin| {
            let is_key = matches!(origin.signal, SIGINT | SIGQUIT);
            let is_from_terminal = is_key && origin.process.is_none();
            sender.send(CaughtSignal { number: origin.signal, is_from_terminal }).ok()
        })
    };
    std::thread::Builder::new().name("signals".into()).spawn(relay).map(drop)
}

/// Returns those of the signals that this process does not ignore.
#[cfg(unix)]
pub fn not_ignored(signals: impl IntoIterator<Item = i32>) -> Vec<i32> {
    let ignored = ignored_signals().unwrap_or(0);
    signals.into_iter().filter(|number| ignored & (1 << (number - 1)) == 0).collect()
}

/// Returns the signals that this process ignores, as a mask whose lowest bit is signal 1. Returns
/// `None` on a system without `/proc`.
#[cfg(unix)]
fn ignored_signals() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    u64::from_str_radix(mask.trim(), 16).ok()
}

#[cfg(not(unix))]
fn listen(sender: UnboundedSender<CaughtSignal>) -> io::Result<()> {
    tokio::spawn(async move {
        let caught = || CaughtSignal { number: INTERRUPT, is_from_terminal: true };
        while tokio::signal::ctrl_c().await.is_ok() && sender.send(caught()).is_ok() {}
    });
    Ok(())
}

/// Ends this process by SIGINT. A shell stops a loop or a script only if its command died of that
/// signal, and not if the command merely exited.
pub fn die_interrupted() {
    #[cfg(unix)]
    drop(signal_hook::low_level::emulate_default_handler(INTERRUPT));
}
