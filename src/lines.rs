//! Reads and writes JSON messages on stdin and stdout, one on each line, for the sidecar and MCP,
//! and reads those of a server that it has started.

use std::io::{self, BufRead, Read, Write};

use serde::Deserialize;
use serde_json::Value;
use tokio::sync::mpsc;

use crate::model::text::without_bom;

/// How much of an oversized line is searched for its `id`.
const MAX_SEARCHED_BYTES: u64 = 64 * 1024 * 1024;

/// One line of input.
pub enum InputLine {
    /// The line's bytes, without a byte order mark or the space around them.
    Message(Vec<u8>),
    /// A line over the limit. Only its `id` is kept, or null if it has none, so that
    /// the sender can be given an error and is not left waiting.
    TooLong { id: Value },
}

/// Starts a thread that reads lines of up to `max_bytes`, and skips blank ones. The channel closes
/// when the input ends.
pub fn read_from(input: impl Read + Send + 'static, max_bytes: usize) -> mpsc::Receiver<InputLine> {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut input = io::BufReader::new(input);
        while let Ok(Some(line)) = read_line(&mut input, max_bytes) {
            let is_blank = matches!(&line, InputLine::Message(bytes) if bytes.is_empty());
            if !is_blank && sender.blocking_send(line).is_err() {
                break;
            }
        }
    });
    receiver
}

/// Reads one line, or returns `None` at the end of the input. An oversized line is consumed to its
/// end without being held in memory.
fn read_line(input: &mut impl BufRead, max_bytes: usize) -> io::Result<Option<InputLine>> {
    let mut bytes = Vec::new();
    if input.by_ref().take(max_bytes as u64 + 1).read_until(b'\n', &mut bytes)? == 0 {
        return Ok(None);
    }
    if bytes.len() <= max_bytes || bytes.ends_with(b"\n") {
        return Ok(Some(InputLine::Message(without_bom(&bytes).trim_ascii().into())));
    }
    let id = id_of(bytes.as_slice().chain(RestOfLine(input)).take(MAX_SEARCHED_BYTES));
    input.skip_until(b'\n')?;
    Ok(Some(InputLine::TooLong { id }))
}

/// Returns a message's `id`, or null unless the message is an object whose `id` is text or a number.
pub fn id_of(message: impl Read) -> Value {
    #[derive(Deserialize)]
    struct Identified {
        id: Value,
    }
    match serde_json::from_reader(io::BufReader::new(message)) {
        Ok(Identified { id }) if id.is_string() || id.is_number() => id,
        _ => Value::Null,
    }
}

/// A reader that ends at the next newline, and leaves that newline unread.
struct RestOfLine<'a, R>(&'a mut R);

impl<R: BufRead> Read for RestOfLine<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let buffered = self.0.fill_buf()?;
        let length = memchr::memchr(b'\n', buffered).unwrap_or(buffered.len()).min(into.len());
        self.0.read(&mut into[..length])
    }
}

/// Writes a message to stdout as one line. This blocks if the client has stopped reading.
///
/// Valid JSON has raw line breaks only between its values, so replacing them with spaces is safe.
pub fn write(json: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "{}", json.replace(['\n', '\r'], " "))?;
    out.flush()
}
