//! The pieces that pages share.

use std::fmt::Display;

use maud::{Markup, html};
use percent_encoding::utf8_percent_encode;

use super::Visit;
use super::newest::Page;
use crate::model::ids::{ActionId, RunId};
use crate::model::text::{clipped, printable};
use crate::model::time::Timestamp;
use crate::protocol::path::ESCAPED;

const MAX_CELL_CHARS: usize = 200;

/// Someone else's words. Nothing in them can reorder what stands beside them.
pub fn text(words: impl Display) -> Markup {
    html! { bdi { (printable(&words.to_string())) } }
}

/// The same, for a table's cell.
pub fn brief(words: impl Display) -> Markup {
    text(clipped(&words.to_string(), MAX_CELL_CHARS))
}

pub fn encoded(value: &str) -> String {
    utf8_percent_encode(value, ESCAPED).to_string()
}

pub fn run_link(run: &RunId) -> Markup {
    // A browser would take a name of dots for a step in the path.
    let start = if run.as_str().bytes().all(|b| b == b'.') { "/runs/-?id=" } else { "/runs/" };
    html! {
        @if run.is_system() { span.faint { "system" } }
        @else { a href={ (start) (encoded(run.as_str())) } { (text(run)) } }
    }
}

pub fn action_link(id: ActionId, words: Markup) -> Markup {
    html! { a href={ "/actions/" (id) } { (words) } }
}

/// One of our own words, in the colour of what it means.
pub fn badge(word: impl Display) -> Markup {
    let word = word.to_string();
    let tone = match word.as_str() {
        "completed" | "resume" | "approved" | "intact" | "valid" => "good",
        "unknown" | "high" | "request_human" | "frozen" | "repair_and_resume" | "replan"
        | "wait" => "warn",
        "critical" | "rollback" | "abort" | "revoked" | "rejected" | "damaged" | "aborted" => "bad",
        "in_flight" | "started" | "pending" => "busy",
        _ => "plain",
    };
    html! { span.badge.(tone) { (word.replace('_', " ")) } }
}

/// `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

pub fn span(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds} s"),
        60..3600 => format!("{} min", seconds / 60),
        3600..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}

/// How far off it is, with the time itself a hover away.
pub fn when(time: Timestamp, now: Timestamp) -> Markup {
    let words = match (now.until(time).as_secs(), time.until(now).as_secs()) {
        (0, ..5) => "just now".into(),
        (0, past) => format!("{} ago", span(past)),
        (ahead, _) => format!("in {}", span(ahead)),
    };
    html! { time datetime=(time) title=(time) { (words) } }
}

pub fn empty(title: &str, hint: Markup) -> Markup {
    html! { div.empty { p.lead { (title) } p { (hint) } } }
}

/// Enter in a text field does not submit it, since no verdict should be the default.
pub fn form(visit: &Visit<'_>, action: &str, content: Markup) -> Markup {
    html! {
        form method="post" action=(action) {
            button type="submit" disabled hidden {}
            input type="hidden" name="csrf" value=(visit.session.csrf());
            input type="hidden" name="back" value=(visit.here);
            (content)
        }
    }
}

pub fn search(visit: &Visit<'_>, hint: &str, more: Markup) -> Markup {
    html! {
        form.search role="search" {
            input #search type="search" name="q" value=(visit.query.get("q")) placeholder=(hint) aria-label=(hint);
            (more)
            button { "Search" }
        }
    }
}

impl Visit<'_> {
    /// Whether any of `texts` has what is searched for, in any letter case.
    pub fn matcher(&self) -> impl Fn(&[&str]) -> bool + use<> {
        let wanted = self.query.get("q").to_lowercase();
        move |texts| {
            wanted.is_empty() || texts.iter().any(|text| text.to_lowercase().contains(&wanted))
        }
    }

    pub fn before(&self) -> Option<u64> {
        self.query.parsed("before")
    }

    pub fn is_filtered(&self) -> bool {
        ["q", "status", "run", "before"].iter().any(|name| !self.query.get(name).is_empty())
    }
}

pub fn pager<T>(visit: &Visit<'_>, page: &Page<T>) -> Markup {
    let kept =
        ["q", "status", "run", "id"].into_iter().filter(|name| !visit.query.get(name).is_empty());
    let query =
        String::from_iter(kept.map(|name| format!("{name}={}&", encoded(visit.query.get(name)))));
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
