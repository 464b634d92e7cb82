//! The frame around every page, and the two pages that need no login: the login and error pages.

use maud::{DOCTYPE, Markup, html};
use strum::{Display, VariantArray};

use super::components::{form, text};
use super::sessions::Flash;
use super::visit::Visit;

/// An entry of the navigation bar. The variant's name is its label.
#[derive(Clone, Copy, PartialEq, Eq, Display, VariantArray)]
pub enum NavSection {
    Overview,
    Actions,
    Runs,
    Caps,
    Refusals,
    Log,
}

impl NavSection {
    fn path(self) -> &'static str {
        match self {
            Self::Overview => "/",
            Self::Actions => "/actions",
            Self::Runs => "/runs",
            Self::Caps => "/caps",
            Self::Refusals => "/refusals",
            Self::Log => "/log",
        }
    }
}

fn document(title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (title) " · continuum" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/style.css";
                script type="module" src="/assets/live.js" {}
            }
            body { (body) }
        }
    }
}

fn brand() -> Markup {
    html! { a.brand href="/" { img src="/assets/icon.svg" alt="" width="22" height="22"; "continuum" } }
}

/// Puts the navigation bar and the flash message around a page's content.
///
/// `waiting` is the number of things that need a person. It is shown in the bar and the tab's title.
pub fn page(
    visit: &Visit,
    current: NavSection,
    title: &str,
    waiting: usize,
    content: Markup,
) -> Markup {
    let title = if waiting > 0 { format!("({waiting}) {title}") } else { title.into() };
    let body = html! {
        a.skip href="#main" { "Skip to the content" }
        header.top {
            (brand())
            nav #sections data-live aria-label="Sections" {
                @for &section in NavSection::VARIANTS {
                    a href=(section.path()) aria-current=[(section == current).then_some("page")] {
                        (section)
                        @if section == NavSection::Overview && waiting > 0 { span.count aria-label={ (waiting) " waiting" } { (waiting) } }
                    }
                }
            }
            div.who {
                @match visit.session.operator_name() {
                    Some(name) => span { (text(name)) },
                    None => @if !visit.context.policy.operators.is_empty() { a href="/login" { "Log in by name" } },
                }
                (form(visit, "/logout", html! { button.quiet { "Log out" } }))
            }
        }
        main #main {
            p #offline .flash.bad role="status" hidden { "This page has lost touch, and may be out of date. Load it again." }
            @match &visit.session.flash {
                Some(Flash::Success(words)) => p.flash.good role="status" { (text(words)) },
                Some(Flash::Failure(words)) => p.flash.bad role="alert" { (text(words)) },
                None => {}
            }
            (content)
        }
    };
    document(&title, body)
}

/// Renders the form that asks for a token. After logging in, the person is sent to `return_path`.
pub fn login_page(return_path: &str, was_token_refused: bool) -> Markup {
    let body = html! {
        main.door {
            (brand())
            form.card method="post" action="/login" {
                h1 { "Log in" }
                @if was_token_refused { p.flash.bad role="alert" { "That is neither an operator's token nor the link's." } }
                label for="token" { "Your operator token" }
                input #token type="password" name="token" autocomplete="current-password" required autofocus;
                input type="hidden" name="back" value=(return_path);
                button.primary { "Log in" }
                p.faint { "On this machine, you can also follow the link that the dashboard printed when it started." }
            }
        }
    };
    document("Log in", body)
}

/// Renders the page that says why a request failed.
pub fn error_page(message: &str) -> Markup {
    let body = html! {
        main.door {
            (brand())
            div.card {
                h1 { "That did not work" }
                p role="alert" { (text(message)) }
                a.button href="/" { "Back to the overview" }
            }
        }
    };
    document("Trouble", body)
}
