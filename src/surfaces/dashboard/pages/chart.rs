//! Requests over time, from the newest events of the log.

use maud::{Markup, html};

use crate::model::event::{Event, Fact};
use crate::model::time::Timestamp;
use crate::surfaces::dashboard::newest::Page;
use crate::surfaces::dashboard::parts::{empty, grouped, span};

pub const MAX_EVENTS: usize = 5000;
const BARS: i64 = 60;
const HEIGHT: f64 = 100.0;
/// The lengths that a bar can stand for, in milliseconds.
const STEPS: [i64; 9] = [50, 250, 1000, 5000, 15_000, 60_000, 360_000, 1_440_000, 10_080_000];
const USUAL_STEP: i64 = 5000;
const SERIES: [(&str, &str); 4] = [
    ("sent", "sent"),
    ("replayed", "replayed"),
    ("allowed", "allowed writes"),
    ("refused", "refused"),
];

/// Its series, and how many requests it stands for.
fn requests(event: &Event) -> Option<(usize, u64)> {
    match &event.fact {
        Fact::ActionDispatched(_) => Some((0, 1)),
        Fact::ActionReplayed(step) => Some((1, step.change.count)),
        Fact::WriteAllowed(it) | Fact::RequestLearned(it) => Some((2, it.count)),
        Fact::RequestRefused(it) => Some((3, it.count)),
        _ => None,
    }
}

pub fn of(events: &Page<Event>, now: Timestamp) -> Markup {
    let Some(newest) = events.items.iter().find(|it| requests(it).is_some()) else {
        return empty(
            "No traffic yet.",
            html! { "Run an agent with " code { "continuum exec -- your-agent" } "." },
        );
    };
    // Long enough to show the newest request, but not past what was read.
    let fits =
        |age: i64| STEPS.into_iter().find(|step| step * (BARS - 1) >= age).unwrap_or(STEPS[8]);
    let oldest = events.items.last().filter(|_| events.older.is_some()).map(|it| it.timestamp);
    let known = fits(events.items.last().map_or(0, |it| now.0 - it.timestamp.0)).min(USUAL_STEP);
    let step =
        known.max(fits(now.0 - newest.timestamp.0)).max(if oldest.is_some() { 0 } else { 1000 });
    let first = now.0 / step - (BARS - 1);
    let (mut bars, mut totals) = ([[0; SERIES.len()]; BARS as usize], [0; SERIES.len()]);
    for (event, (series, count)) in events.items.iter().filter_map(|it| Some((it, requests(it)?))) {
        if let Some(bar) =
            usize::try_from(event.timestamp.0 / step - first).ok().and_then(|at| bars.get_mut(at))
        {
            bar[series] += count;
            totals[series] += count;
        }
    }
    let peak = bars.iter().map(|bar| bar.iter().sum::<u64>()).max().unwrap_or(0).max(1);
    let height = |count: u64| count as f64 * HEIGHT / peak as f64;
    let (window, each) = (
        span((step * BARS / 1000) as u64),
        if step < 1000 { format!("{step} ms") } else { span(step as u64 / 1000) },
    );
    html! {
        figure.card.chart {
            figcaption {
                @for ((class, name), total) in SERIES.iter().zip(totals) {
                    span.legend.(class) { strong { (grouped(total)) } " " (name) }
                }
            }
            p.axis { span { "up to " (grouped(peak)) " in " (each) } }
            svg viewBox={ "0 0 " (BARS * 10) " " (HEIGHT) } preserveAspectRatio="none" role="img"
                aria-label={ "Requests in the last " (window) } {
                @for (at, bar) in bars.iter().enumerate() {
                    @for (series, count) in bar.iter().enumerate().filter(|(_, count)| **count > 0) {
                        rect.(SERIES[series].0) x=(at * 10 + 1) width="8"
                            y=(format!("{:.1}", HEIGHT - height(bar[..=series].iter().sum())))
                            height=(format!("{:.1}", height(*count))) {
                            title { (grouped(*count)) " " (SERIES[series].1) }
                        }
                    }
                }
            }
            p.axis {
                span { (window) " ago" }
                @if oldest.is_some_and(|it| it.0 / step >= first) { span { "only the newest " (grouped(MAX_EVENTS as u64)) " events" } }
                span { "now" }
            }
        }
    }
}
