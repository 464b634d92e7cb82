//! Data to stdout, everything else to stderr. A closed pipe is no error, and changes no exit code.

use std::fmt::Display;
use std::io::{self, BufWriter, Stdout, Write};
use std::ops::ControlFlow;

use serde::Serialize;

use crate::model::text::printable;
use crate::policy::suggest::toml_text;

/// Columns are as wide as their widest cell within this many rows.
const ROWS_PER_PAGE: usize = 1000;

pub fn say(message: impl Display) {
    // With stderr closed there is nobody left to tell.
    let _ = writeln!(io::stderr().lock(), "{message}");
}

pub struct Out {
    stdout: BufWriter<Stdout>,
    is_closed: bool,
    pub is_json: bool,
}

impl Out {
    pub fn new(is_json: bool) -> Self {
        Self { stdout: BufWriter::new(io::stdout()), is_closed: false, is_json }
    }

    pub fn line(&mut self, text: impl Display) -> io::Result<()> {
        writeln!(self, "{}", printable(&text.to_string()))
    }

    pub fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer_pretty(&mut *self, value)?;
        writeln!(self)
    }

    /// Prints whichever of the two was asked for.
    pub fn either(&mut self, json: &impl Serialize, text: impl Display) -> io::Result<()> {
        if self.is_json { self.json(json) } else { self.line(text) }
    }

    /// An object, or a line for each of its fields.
    pub fn facts(&mut self, facts: &serde_json::Value) -> io::Result<()> {
        if self.is_json {
            return self.json(facts);
        }
        facts.as_object().into_iter().flatten().try_for_each(|(name, value)| {
            self.line(format!(
                "{name:13}{}",
                value.as_str().map_or_else(|| value.to_string(), Into::into)
            ))
        })
    }

    /// A TOML table of the fields that are not null.
    pub fn table(&mut self, heading: impl Display, fields: &serde_json::Value) -> io::Result<()> {
        toml_text::table(heading.to_string(), fields)
            .into_iter()
            .try_for_each(|line| self.line(line))
    }

    /// Whether anyone is still reading.
    pub fn flow(&self) -> ControlFlow<()> {
        if self.is_closed { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn forgive<T>(&mut self, result: io::Result<T>, instead: T) -> io::Result<T> {
        self.is_closed |=
            result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        if self.is_closed { Ok(instead) } else { result }
    }
}

impl Write for Out {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let result = if self.is_closed { Ok(bytes.len()) } else { self.stdout.write(bytes) };
        self.forgive(result, bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let result = self.stdout.flush();
        self.forgive(result, ())
    }
}

/// A list of any length: a table, or `{"NAME": [...]}`.
pub struct List<const COLUMNS: usize> {
    name: &'static str,
    rows: Vec<[String; COLUMNS]>,
    widths: [usize; COLUMNS],
    is_empty: bool,
}

impl<const COLUMNS: usize> List<COLUMNS> {
    pub fn new(name: &'static str, headings: [&str; COLUMNS]) -> Self {
        Self { name, rows: vec![headings.map(Into::into)], widths: [0; COLUMNS], is_empty: true }
    }

    pub fn push(
        &mut self,
        out: &mut Out,
        item: &impl Serialize,
        cells: impl FnOnce() -> [String; COLUMNS],
    ) -> io::Result<ControlFlow<()>> {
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
        Ok(out.flow())
    }

    /// Prints the rows so far.
    pub fn write_rows(&mut self, out: &mut Out) -> io::Result<()> {
        for row in &self.rows {
            self.widths = std::array::from_fn(|column| {
                self.widths[column].max(row[column].chars().count().min(60))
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
        out.flush()
    }

    pub fn finish(mut self, out: &mut Out) -> io::Result<()> {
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
