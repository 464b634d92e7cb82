//! What commands print. Results go to stdout through [`Output`], and everything else goes to stderr
//! through [`say`] and [`warn`].
//!
//! If the reader closes stdout early, as `continuum events | head` does, that is not an error and
//! does not change the exit code.

use std::fmt::Display;
use std::io::{self, Write};
use std::ops::ControlFlow;

use serde::Serialize;

pub use crate::app::notices::{say, warn};
use crate::model::text::printable;
use crate::policy::suggest::toml_text;

/// A table is laid out this many rows at a time.
const ROWS_PER_PAGE: usize = 1000;
/// A longer cell is printed whole, but does not widen its column beyond this.
const MAX_COLUMN_WIDTH: usize = 60;

/// Escapes the control characters in a message, but keeps its line breaks.
pub fn printable_lines(message: &str) -> String {
    message.lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// A command's stdout. Only `flush` waits for the reader, who may take days, so never call that
/// while holding a snapshot: the store could reuse no space meanwhile.
pub struct Output {
    unflushed: Vec<u8>,
    /// Whether the reader has gone. After that, whatever is written is discarded.
    is_closed: bool,
    /// Whether `--json` was given.
    pub is_json: bool,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        Self { unflushed: Vec::new(), is_closed: false, is_json }
    }

    /// Prints one line. Control characters are escaped, since the text may come from an agent.
    pub fn line(&mut self, text: impl Display) -> io::Result<()> {
        writeln!(self, "{}", printable(&text.to_string()))
    }

    pub fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer_pretty(&mut *self, value)?;
        writeln!(self)
    }

    /// Prints `json` if `--json` was given, and `text` otherwise.
    pub fn json_or_line(&mut self, json: &impl Serialize, text: impl Display) -> io::Result<()> {
        if self.is_json { self.json(json) } else { self.line(text) }
    }

    /// Prints a JSON object: as JSON if `--json` was given, and otherwise one field to a line.
    pub fn fields(&mut self, object: &serde_json::Value) -> io::Result<()> {
        if self.is_json {
            return self.json(object);
        }
        for (name, value) in object.as_object().into_iter().flatten() {
            let value = value.as_str().map_or_else(|| value.to_string(), Into::into);
            self.line(format!("{name:13}{value}"))?;
        }
        Ok(())
    }

    /// Prints the fields of a JSON object that are not null, as a TOML table.
    pub fn toml_table(
        &mut self,
        heading: impl Display,
        fields: &serde_json::Value,
    ) -> io::Result<()> {
        for line in toml_text::table(heading.to_string(), fields) {
            self.line(line)?;
        }
        Ok(())
    }

    /// Returns `Break` once the reader has gone, so that a long listing can stop early.
    pub fn flow(&self) -> ControlFlow<()> {
        if self.is_closed { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.unflushed.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let bytes = std::mem::take(&mut self.unflushed);
        if self.is_closed {
            return Ok(());
        }
        let result = io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush());
        self.is_closed =
            result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        if self.is_closed { Ok(()) } else { result }
    }
}

/// Prints a list of any length as its items arrive: as a table or, with `--json`, as
/// `{"NAME": [...]}`. Call [`Self::push`] for each item, and then [`Self::finish`].
pub struct ListPrinter<const COLUMNS: usize> {
    /// What the items are called, such as `actions`.
    name: &'static str,
    /// The rows that have not been printed yet. The first row is the headings.
    rows: Vec<[String; COLUMNS]>,
    widths: [usize; COLUMNS],
    is_empty: bool,
}

impl<const COLUMNS: usize> ListPrinter<COLUMNS> {
    pub fn new(name: &'static str, headings: [&str; COLUMNS]) -> Self {
        Self { name, rows: vec![headings.map(Into::into)], widths: [0; COLUMNS], is_empty: true }
    }

    /// Adds an item: `item` is its JSON, and `cells` makes its row in the table.
    pub fn push(
        &mut self,
        out: &mut Output,
        item: &impl Serialize,
        cells: impl FnOnce() -> [String; COLUMNS],
    ) -> io::Result<()> {
        let is_first = std::mem::replace(&mut self.is_empty, false);
        if out.is_json {
            if is_first {
                write!(out, "{{\"{}\": [\n  ", self.name)?
            } else {
                write!(out, ",\n  ")?
            }
            serde_json::to_writer(&mut *out, item)?;
        } else {
            self.rows.push(cells().map(|cell| printable(&cell).into_owned()));
            if self.rows.len() == ROWS_PER_PAGE {
                self.write_rows(out)?;
            }
        }
        Ok(())
    }

    /// Prints the rows that are waiting. A column may widen from one call to the next.
    pub fn write_rows(&mut self, out: &mut Output) -> io::Result<()> {
        for row in &self.rows {
            self.widths = std::array::from_fn(|column| {
                self.widths[column].max(row[column].chars().count().min(MAX_COLUMN_WIDTH))
            });
        }
        for row in self.rows.drain(..) {
            let line: String = row
                .iter()
                .zip(self.widths)
                .map(|(cell, width)| format!("{cell:width$}  "))
                .collect();
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }

    /// Ends the list. An empty table is not printed; a note on stderr says that there is nothing.
    pub fn finish(mut self, out: &mut Output) -> io::Result<()> {
        match (out.is_json, self.is_empty) {
            (true, true) => writeln!(out, "{{\"{}\": []}}", self.name),
            (true, false) => writeln!(out, "\n]}}"),
            (false, false) => self.write_rows(out),
            (false, true) => {
                say(format!("no {}", self.name));
                Ok(())
            }
        }
    }
}
