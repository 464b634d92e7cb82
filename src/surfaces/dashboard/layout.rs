//! What is around every page, and the two pages that need no login.

use maud::{DOCTYPE, Markup, html};

use super::Visit;
use super::parts::{form, text};

const SECTIONS: [(&str, &str); 5] = [
    ("/", "Overview"),
    ("/actions", "Actions"),
    ("/runs", "Runs"),
    ("/refusals", "Refusals"),
    ("/log", "Log"),
];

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

/// `waiting` is how many things need a person.
pub fn page(
    visit: &Visit<'_>,
    (section, title): (&str, &str),
    waiting: usize,
    content: Markup,
) -> Markup {
    let title = if waiting > 0 { format!("({waiting}) {title}") } else { title.into() };
    let body = html! {
        a.skip href="#main" { "Skip to the content" }
        header.top {
            (brand())
            nav #sections data-live aria-label="Sections" {
                @for (path, name) in SECTIONS {
                    a href=(path) aria-current=[(path == section).then_some("page")] {
                        (name)
                        @if path == "/" && waiting > 0 { span.count aria-label={ (waiting) " waiting" } { (waiting) } }
                    }
                }
            }
            div.who {
                @match visit.session.name() {
                    Some(name) => span { (text(name)) },
                    None => @if !visit.context.policy.operators.is_empty() { a href="/login" { "Log in by name" } },
                }
                (form(visit, "/logout", html! { button.quiet { "Log out" } }))
            }
        }
        main #main {
            p #offline .flash.bad role="status" hidden { "This page has lost touch, and may be out of date. Load it again." }
            @match &visit.session.flash {
                Some(Ok(words)) => p.flash.good role="status" { (text(words)) },
                Some(Err(words)) => p.flash.bad role="alert" { (text(words)) },
                None => {}
            }
            (content)
        }
    };
    document(&title, body)
}

pub fn login(back: &str, was_refused: bool) -> Markup {
    let body = html! {
        main.door {
            (brand())
            form.card method="post" action="/login" {
                h1 { "Log in" }
                @if was_refused { p.flash.bad role="alert" { "That is neither an operator's token nor the link's." } }
                label for="token" { "Your operator token" }
                input #token type="password" name="token" autocomplete="current-password" required autofocus;
                input type="hidden" name="back" value=(back);
                button.primary { "Log in" }
                p.faint { "On this machine, you can also follow the link that the dashboard printed when it started." }
            }
        }
    };
    document("Log in", body)
}

pub fn trouble(message: &str) -> Markup {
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
