//! JSON messages on stdin and stdout, one to a line.

use std::io::{self, BufRead, Read, Write};

use serde::Deserialize;
use serde_json::Value;
use tokio::sync::mpsc;

use crate::model::text::without_bom;
use crate::ops::agent::calls::MAX_CALL_BYTES;

/// How far into a line that is too long its `id` is looked for.
const MAX_SEARCHED_BYTES: u64 = 64 * 1024 * 1024;

pub enum Line {
    Message(Vec<u8>),
    /// With its `id`, or null, so that its sender is not left waiting.
    TooLong(Value),
}

/// Blank lines are passed over. It closes at the end of the input.
pub fn read() -> mpsc::Receiver<Line> {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut input = io::stdin().lock();
        while let Ok(Some(line)) = next(&mut input) {
            let is_blank = matches!(&line, Line::Message(bytes) if bytes.is_empty());
            if !is_blank && sender.blocking_send(line).is_err() {
                break;
            }
        }
    });
    receiver
}

fn next(input: &mut impl BufRead) -> io::Result<Option<Line>> {
    let mut bytes = Vec::new();
    if input.by_ref().take(MAX_CALL_BYTES as u64 + 1).read_until(b'\n', &mut bytes)? == 0 {
        return Ok(None);
    }
    if bytes.len() <= MAX_CALL_BYTES || bytes.ends_with(b"\n") {
        return Ok(Some(Line::Message(without_bom(&bytes).trim_ascii().into())));
    }
    let id = id_of(bytes.as_slice().chain(BeforeNewline(input)).take(MAX_SEARCHED_BYTES));
    input.skip_until(b'\n')?;
    Ok(Some(Line::TooLong(id)))
}

/// Null unless the message is an object whose `id` is text or a number.
pub fn id_of(message: impl Read) -> Value {
    #[derive(Deserialize)]
    struct Identified {
        id: Value,
    }
    let id = serde_json::from_reader(io::BufReader::new(message)).map(|it: Identified| it.id);
    id.ok().filter(|id| id.is_string() || id.is_number()).unwrap_or_default()
}

struct BeforeNewline<'a, R>(&'a mut R);

impl<R: BufRead> Read for BeforeNewline<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let waiting = self.0.fill_buf()?;
        let length = memchr::memchr(b'\n', waiting).unwrap_or(waiting.len()).min(into.len());
        self.0.read(&mut into[..length])
    }
}

/// JSON has line breaks only between its values, where a space does as well.
pub fn write(json: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "{}", json.replace(['\n', '\r'], " "))?;
    out.flush()
}
