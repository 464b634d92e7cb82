//! Runs an MCP server that speaks over stdio, and exchanges lines with it.

use std::io::{self, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc as blocking_channel;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::lines::{self, InputLine};
use crate::upstream::gauge::{Gauge, Share};

/// The longest message that is carried in either direction.
pub const MAX_LINE_BYTES: usize = 64 * 1024 * 1024;
/// How long a server gets to exit after its input has been closed.
const EXIT_GRACE: Duration = Duration::from_secs(2);
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A running server. Its stderr is this process's own.
pub struct ServerProcess {
    child: Child,
    /// A thread writes these lines, so that a server that has stopped reading blocks nothing else.
    input: blocking_channel::Sender<(Vec<u8>, Share)>,
    queued_bytes: Gauge,
    output: mpsc::Receiver<InputLine>,
}

impl ServerProcess {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (mut stdin, stdout) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        let (input, to_write) = blocking_channel::channel::<(Vec<u8>, Share)>();
        std::thread::spawn(move || {
            to_write.into_iter().try_for_each(|(line, _queued)| stdin.write_all(&line))
        });
        Ok(Self {
            child,
            input,
            queued_bytes: Gauge::default(),
            output: lines::read_from(stdout, MAX_LINE_BYTES),
        })
    }

    /// Queues one JSON message. Some servers end a line at a lone CR, and would find a second
    /// message there that no rule has seen. In JSON a space does as well.
    pub fn write(&self, mut message: Vec<u8>) {
        for byte in message.iter_mut().filter(|byte| matches!(byte, b'\r' | b'\n')) {
            *byte = b' ';
        }
        message.push(b'\n');
        // This fails only if the server has gone, which the end of its output also shows.
        let queued = self.queued_bytes.take(message.len());
        drop(self.input.send((message, queued)));
    }

    /// Whether so much is waiting for the server to read it that no more should be queued.
    pub fn is_backed_up(&self) -> bool {
        self.queued_bytes.level() > MAX_LINE_BYTES
    }

    /// Returns the server's next message, or `None` once its output has ended.
    pub async fn next_line(&mut self) -> Option<InputLine> {
        self.output.recv().await
    }

    /// Closes the server's input, and kills it if it does not then exit. `on_line` gets whatever
    /// it still writes.
    pub async fn stop(self, on_line: impl Fn(Vec<u8>)) -> io::Result<Option<ExitStatus>> {
        let Self { mut child, input, mut output, .. } = self;
        drop(input);
        let deadline = Instant::now() + EXIT_GRACE;
        while let Ok(Some(line)) = tokio::time::timeout_at(deadline, output.recv()).await {
            if let InputLine::Message(line) = line {
                on_line(line);
            }
        }
        while Instant::now() < deadline {
            if let Some(status) = child.try_wait()? {
                return Ok(Some(status));
            }
            sleep(EXIT_POLL_INTERVAL).await;
        }
        child.kill()?;
        child.wait().map(|_| None)
    }
}
