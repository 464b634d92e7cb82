//! Errors and warnings about a config file, and how they are shown:
//!
//! ```text
//! gateway.toml:2:1: an allow rule has no field `hots`
//!   |
//! 2 | hots = "api.example.com"
//!   | ^
//!   |
//!   = fix: did you mean `host`?
//! ```

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::model::mistake::Mistake;
use crate::model::text::printable;

/// A longer line is clipped to about this many columns around the mistake.
const MAX_SHOWN_WIDTH: usize = 120;

/// The fields under which someone may have written out a secret.
const FIELDS_WITH_SECRETS: [&str; 4] = ["set_header", "agents", "operators", "upstream_proxy"];

/// A [`Mistake`] and its position. The readers return this, and know nothing of the file's name.
#[derive(Debug)]
pub struct Problem {
    /// A byte offset in the decoded file.
    pub(super) at: usize,
    pub mistake: Mistake,
}

impl Problem {
    pub fn new(at: usize, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { at, mistake: Mistake::new(cause, fix.into()) }
    }
}

/// Converts between byte offsets and line numbers, which start at 1.
pub struct LineIndex {
    line_starts: Vec<usize>,
}

impl LineIndex {
    pub fn of(text: &str) -> Self {
        let after_newlines = text.match_indices('\n').map(|(at, _)| at + 1);
        Self { line_starts: [0].into_iter().chain(after_newlines).collect() }
    }

    pub fn number_at(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|start| *start <= offset)
    }

    pub fn start_of(&self, line: usize) -> usize {
        self.line_starts.get(line.saturating_sub(1)).copied().unwrap_or(0)
    }
}

/// A [`Problem`] that is ready to show: it has its file, line and column, and usually quotes the line.
#[derive(Debug, thiserror::Error)]
pub struct Diagnostic {
    file: String,
    line: usize,
    column: usize,
    /// `None` if quoting the line might reveal a secret.
    excerpt: Option<Box<Excerpt>>,
    mistake: Mistake,
}

impl Diagnostic {
    pub(super) fn new(file: &str, text: &str, lines: &LineIndex, problem: Problem) -> Self {
        let line = lines.number_at(problem.at);
        let start = lines.start_of(line);
        let chars_before = text.get(start..problem.at).map_or(0, |before| before.chars().count());
        let source_line = text[start..].lines().next().unwrap_or_default();
        let excerpt =
            (!may_hold_secrets(text)).then(|| Box::new(Excerpt::around(source_line, chars_before)));
        Self {
            file: file.into(),
            line,
            column: chars_before + 1,
            excerpt,
            mistake: problem.mistake,
        }
    }

    /// Returns the place, the cause and the fix as separate fields.
    pub fn to_json(&self) -> serde_json::Value {
        let Self { line, column, mistake, .. } = self;
        serde_json::json!({"line": line, "column": column, "cause": mistake.cause, "fix": mistake.fix})
    }

    /// Drops the quoted line, for a file in which any line may hold a secret.
    pub(super) fn without_excerpt(self) -> Self {
        Self { excerpt: None, ..self }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, column, excerpt, mistake } = self;
        // The first line is complete on its own, for logs and editors. The caller says whether this
        // is an error or a warning, so the level has no name here.
        let title = format!("{file}:{line}:{column}: {}", printable(&mistake.cause));
        let snippet = excerpt.as_deref().map(|Excerpt { text, mistake_at }| {
            let caret = AnnotationKind::Primary.span(*mistake_at..*mistake_at);
            Snippet::source(text).line_start(*line).annotation(caret)
        });
        let report = Group::with_title(Level::ERROR.no_name().primary_title(title))
            .elements(snippet)
            .element(Level::HELP.with_name("fix").message(printable(&mistake.fix)));
        f.write_str(&Renderer::plain().term_width(MAX_SHOWN_WIDTH).render(&[report]))
    }
}

/// The part of a line that is near a mistake, with its control characters escaped.
#[derive(Debug)]
struct Excerpt {
    text: String,
    /// A byte offset in `text`.
    mistake_at: usize,
}

impl Excerpt {
    /// The renderer clips a line by its width on screen. This also limits its characters, since a
    /// line can be megabytes long and some characters have no width.
    fn around(line: &str, chars_before: usize) -> Self {
        let escaped = |skip: usize, take: usize| {
            let part: String = line.chars().skip(skip).take(take).collect();
            printable(&part.replace('\t', " ")).into_owned()
        };
        let skipped = chars_before.saturating_sub(MAX_SHOWN_WIDTH);
        let before = escaped(skipped, chars_before - skipped);
        let after = escaped(chars_before, MAX_SHOWN_WIDTH);
        Self { mistake_at: before.len(), text: before + &after }
    }
}

/// Whether the file mentions a field that takes a secret.
///
/// A secret belongs in a variable or in its own file, but someone may have written one out. If the
/// config does not parse there is no telling on which line, so no line of such a config is quoted.
fn may_hold_secrets(text: &str) -> bool {
    let is_comment = |line: &&str| line.starts_with('#') || line.starts_with("//");
    text.lines().map(str::trim).filter(|line| !is_comment(line)).any(|line| {
        let line = line.to_lowercase().replace('-', "_");
        FIELDS_WITH_SECRETS.iter().any(|field| line.contains(field))
    })
}
