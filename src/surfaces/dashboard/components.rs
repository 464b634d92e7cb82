//! The small pieces of HTML that pages share, such as links, badges and forms.

use std::fmt::Display;

use maud::{Markup, html};
use percent_encoding::utf8_percent_encode;

use super::paging::Page;
use super::visit::Visit;
use crate::model::ids::{ActionId, RunId};
use crate::model::text::{clipped, printable};
use crate::model::time::Timestamp;
use crate::protocol::path::ESCAPED;

const MAX_CELL_CHARS: usize = 200;

/// Renders untrusted text, such as anything that an agent wrote.
///
/// maud escapes the markup, `printable` deals with control characters, and `<bdi>` keeps
/// right-to-left text from reordering the words beside it.
pub fn text(words: impl Display) -> Markup {
    html! { bdi { (printable(&words.to_string())) } }
}

/// Renders untrusted text as [`text`] does, cut to fit a table's cell.
pub fn clipped_text(words: impl Display) -> Markup {
    text(clipped(&words.to_string(), MAX_CELL_CHARS))
}

/// Percent-encodes a value for a URL's path or query.
pub fn url_encoded(value: &str) -> String {
    utf8_percent_encode(value, ESCAPED).to_string()
}

/// Links to a run's page. The system's own run has no page, and is only named.
pub fn run_link(run: &RunId) -> Markup {
    // A browser would resolve `/runs/..` as a relative path, so a name of dots goes in the query.
    let start =
        if run.as_str().bytes().all(|byte| byte == b'.') { "/runs/-?id=" } else { "/runs/" };
    html! {
        @if run.is_system() { span.faint { "system" } }
        @else { a href={ (start) (url_encoded(run.as_str())) } { (text(run)) } }
    }
}

pub fn action_link(id: ActionId, label: Markup) -> Markup {
    html! { a href={ "/actions/" (id) } { (label) } }
}

/// Renders a status, a mode or a risk as a label, coloured by how good or bad it is.
pub fn badge(word: impl Display) -> Markup {
    let word = word.to_string();
    html! { span.badge.(tone_of(&word)) { (word.replace('_', " ")) } }
}

/// Returns the class that colours a status, a mode or a risk.
pub fn tone_of(word: &str) -> &'static str {
    match word {
        "completed" | "resume" | "approved" | "intact" | "valid" | "undone" | "passed" => "good",
        "unknown" | "high" | "request_human" | "frozen" | "repair_and_resume" | "replan"
        | "wait" | "in doubt" | "not undone" | "needs_person" | "stale" | "warning" => "warn",
        "critical" | "rollback" | "abort" | "revoked" | "rejected" | "damaged" | "aborted"
        | "faulted" | "review_required" => "bad",
        "in_flight" | "started" | "pending" | "ready" | "running" | "checking" | "watching" => {
            "busy"
        }
        _ => "plain",
    }
}

/// Formats a number as `1,234,567`.
pub fn with_commas(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}

/// Formats a duration in one unit, rounded down: `45 s`, `12 min`, `30 h` or `3 days`.
pub fn duration_words(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds} s"),
        60..3600 => format!("{} min", seconds / 60),
        3600..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}

/// Renders a time as `5 min ago` or `in 2 h`, with the exact time as its tooltip.
pub fn relative_time(time: Timestamp, now: Timestamp) -> Markup {
    let seconds_ahead = now.until(time).as_secs();
    let seconds_ago = time.until(now).as_secs();
    let words = match (seconds_ahead, seconds_ago) {
        (0, ..5) => "just now".into(),
        (0, past) => format!("{} ago", duration_words(past)),
        (ahead, _) => format!("in {}", duration_words(ahead)),
    };
    html! { time datetime=(time) title=(time) { (words) } }
}

/// Renders the notice that stands in place of a list with no items.
pub fn empty_state(title: &str, hint: Markup) -> Markup {
    html! { div.empty { p.lead { (title) } p { (hint) } } }
}

/// Renders a form that posts to `action`, with the CSRF token and the page to return to.
///
/// Pressing Enter in a text field activates a form's first button. That button is a disabled one
/// here, so that no approval or verdict is given by accident.
pub fn form(visit: &Visit, action: &str, content: Markup) -> Markup {
    html! {
        form method="post" action=(action) {
            button type="submit" disabled hidden {}
            input type="hidden" name="csrf" value=(visit.session.csrf_token());
            input type="hidden" name="back" value=(visit.current_url);
            (content)
        }
    }
}

/// Renders the search box above a list. `extra_fields` are submitted with the search.
pub fn search_box(visit: &Visit, hint: &str, extra_fields: Markup) -> Markup {
    html! {
        form.search role="search" {
            input #search type="search" name="q" value=(visit.query.get("q")) placeholder=(hint) aria-label=(hint);
            (extra_fields)
            button { "Search" }
        }
    }
}

/// Renders the links to a list's newest page and to its next one. Both keep the current filters.
pub fn pager<T>(visit: &Visit, page: &Page<T>) -> Markup {
    let query: String = ["q", "status", "run", "id"]
        .into_iter()
        .filter(|name| !visit.query.get(name).is_empty())
        .map(|name| format!("{name}={}&", url_encoded(visit.query.get(name))))
        .collect();
    html! {
        @if visit.before().is_some() || page.older.is_some() {
            nav.pager aria-label="Pages" {
                @if visit.before().is_some() { a.button href={ "?" (query) } { "Newest" } }
                @if let Some(older) = page.older {
                    a.button rel="next" href={ "?" (query) "before=" (older) } {
                        @if page.is_cut_short { "Search further back" } @else { "Older" }
                    }
                }
            }
        }
    }
}
