//! The overview's bar chart of requests over time, drawn as SVG from the newest events of the log.

use maud::{Markup, html};

use crate::model::event::{Event, Fact};
use crate::model::time::Timestamp;
use crate::surfaces::dashboard::components::{duration_words, empty_state, with_commas};
use crate::surfaces::dashboard::paging::Page;

/// The number of events that are read for the chart.
pub const MAX_EVENTS: usize = 5000;
const BARS: i64 = 60;
/// The height of the tallest bar, in SVG units.
const HEIGHT: f64 = 100.0;
/// The durations that one bar can stand for, in milliseconds. Such a duration is called a step.
const STEPS: [i64; 9] = [50, 250, 1000, 5000, 15_000, 60_000, 360_000, 1_440_000, 10_080_000];
/// The step when there is steady traffic, which makes the chart five minutes wide.
const USUAL_STEP: i64 = 5000;
/// The shortest step, unless the log is too busy for the events that were read to fill the chart.
const MIN_QUIET_STEP: i64 = 1000;

/// The CSS class and the label of each series, from the bottom of a bar to its top.
const SERIES: [(&str, &str); 4] = [
    ("sent", "sent"),
    ("replayed", "replayed"),
    ("allowed", "allowed writes"),
    ("refused", "refused"),
];
const SENT: usize = 0;
const REPLAYED: usize = 1;
const ALLOWED: usize = 2;
const REFUSED: usize = 3;

/// Renders the chart. `events` are the newest of the log, and need not all be requests.
pub fn render(events: &Page<Event>, now: Timestamp) -> Markup {
    let Some(newest_request) = events.items.iter().find(|event| requests_in(event).is_some())
    else {
        return empty_state(
            "No traffic yet.",
            html! { "Run an agent with " code { "continuum exec -- your-agent" } "." },
        );
    };
    let step = choose_step(events, newest_request.timestamp, now);
    // Bars are numbered from the epoch, so that a request stays in its bar as time passes.
    let first_bar = now.0 / step - (BARS - 1);
    let mut bars = [[0; SERIES.len()]; BARS as usize];
    let mut totals = [0; SERIES.len()];
    for event in &events.items {
        if let Some((series, count)) = requests_in(event)
            && let Ok(index) = usize::try_from(event.timestamp.0 / step - first_bar)
            && let Some(bar) = bars.get_mut(index)
        {
            bar[series] += count;
            totals[series] += count;
        }
    }
    // The chart may reach further back than the events that were read.
    let is_truncated = events.older.is_some()
        && events.items.last().is_some_and(|oldest| oldest.timestamp.0 / step >= first_bar);
    let peak = bars.iter().map(|bar| bar.iter().sum::<u64>()).max().unwrap_or(0).max(1);
    let height = |count: u64| count as f64 * HEIGHT / peak as f64;
    let window = duration_words((step * BARS / 1000) as u64);
    let bar_duration =
        if step < 1000 { format!("{step} ms") } else { duration_words(step as u64 / 1000) };
    html! {
        figure.card.chart {
            figcaption {
                @for ((class, name), total) in SERIES.iter().zip(totals) {
                    span.legend.(class) { strong { (with_commas(total)) } " " (name) }
                }
            }
            p.axis { span { "up to " (with_commas(peak)) " in " (bar_duration) } }
            svg viewBox={ "0 0 " (BARS * 10) " " (HEIGHT) } preserveAspectRatio="none" role="img"
                aria-label={ "Requests in the last " (window) } {
                @for (index, bar) in bars.iter().enumerate() {
                    @for (series, count) in bar.iter().enumerate().filter(|(_, count)| **count > 0) {
                        rect.(SERIES[series].0) x=(index * 10 + 1) width="8"
                            y=(format!("{:.1}", HEIGHT - height(bar[..=series].iter().sum())))
                            height=(format!("{:.1}", height(*count))) {
                            title { (with_commas(*count)) " " (SERIES[series].1) }
                        }
                    }
                }
            }
            p.axis {
                span { (window) " ago" }
                @if is_truncated { span { "only the newest " (with_commas(MAX_EVENTS as u64)) " events" } }
                span { "now" }
            }
        }
    }
}

/// Chooses the duration of one bar, in milliseconds.
///
/// The step is the usual one, or a shorter one if that covers all the events that were read. It is
/// made longer if the newest request would otherwise be too old to appear.
fn choose_step(events: &Page<Event>, newest_request: Timestamp, now: Timestamp) -> i64 {
    let step_covering = |age: i64| {
        let longest = STEPS[STEPS.len() - 1];
        STEPS.into_iter().find(|step| step * (BARS - 1) >= age).unwrap_or(longest)
    };
    let oldest_age = events.items.last().map_or(0, |oldest| now.0 - oldest.timestamp.0);
    let step =
        step_covering(oldest_age).min(USUAL_STEP).max(step_covering(now.0 - newest_request.0));
    let is_whole_log = events.older.is_none();
    if is_whole_log { step.max(MIN_QUIET_STEP) } else { step }
}

/// Returns the index of an event's series and the number of requests that the event stands for,
/// or `None` if the event is not charted.
fn requests_in(event: &Event) -> Option<(usize, u64)> {
    match &event.fact {
        Fact::ActionDispatched(_) => Some((SENT, 1)),
        Fact::ActionReplayed(step) => Some((REPLAYED, step.change.count)),
        Fact::WriteAllowed(writes) | Fact::RequestLearned(writes) => Some((ALLOWED, writes.count)),
        Fact::RequestRefused(refused) => Some((REFUSED, refused.count)),
        Fact::RunStarted(_)
        | Fact::RunAssigned(_)
        | Fact::TypeDeclared { .. }
        | Fact::ActionClaimed(_)
        | Fact::ActionSettled(_)
        | Fact::ActionDoubted(_)
        | Fact::ActionResolved(_)
        | Fact::ActionGated(_)
        | Fact::ActionReported(_)
        | Fact::ActionWithdrawn(_)
        | Fact::BudgetRaised(_)
        | Fact::CallCharged { .. }
        | Fact::PlanProposed { .. }
        | Fact::PlanEndorsed { .. }
        | Fact::PlanCertified(_)
        | Fact::StepJudged(_)
        | Fact::ActionPlanned(_)
        | Fact::AttachmentsLost { .. }
        | Fact::RequestHeld(_)
        | Fact::RequestApproved { .. }
        | Fact::RequestRejected { .. }
        | Fact::ApprovalsExpired { .. }
        | Fact::Frozen(_)
        | Fact::Thawed(_)
        | Fact::Revoked(_)
        | Fact::NotificationStarted { .. }
        | Fact::NotificationSent(_)
        | Fact::NotificationFailed { .. }
        | Fact::ResponsesExpired { .. }
        | Fact::LaunchStarted(_)
        | Fact::LaunchEnded(_)
        | Fact::LaunchWentLive(_)
        | Fact::ReplyRecorded(_)
        | Fact::ReplyReplayed { .. }
        | Fact::ReplyNotRecorded { .. }
        | Fact::RecordingsDropped(_)
        | Fact::EffectRepeated { .. }
        | Fact::PossibleRepeat(_)
        | Fact::RepeatResolved(_)
        | Fact::GrantDenied(_)
        | Fact::AuthorityConsumed { .. }
        | Fact::AuthorityReconciled { .. }
        | Fact::ChildStarted { .. }
        | Fact::RunForked { .. }
        | Fact::RunCompleted { .. }
        | Fact::RunAborted { .. }
        | Fact::TaskUpdated(_)
        | Fact::WorkAdded(_)
        | Fact::WorkCompleted(_)
        | Fact::PlanUpsert { .. }
        | Fact::EvidenceAdded(_)
        | Fact::FindingAdded(_)
        | Fact::DecisionCreated(_)
        | Fact::DependencyDeclared(_)
        | Fact::ApprovalRecorded(_)
        | Fact::ModelChanged(_)
        | Fact::ModelAssumptionRecorded(_)
        | Fact::ConstraintPinned(_)
        | Fact::FileObserved(_)
        | Fact::ReportRetracted(_)
        | Fact::RiskObserved(_)
        | Fact::ReasoningSummary { .. }
        | Fact::ToolCompleted(_)
        | Fact::ToolFailed(_)
        | Fact::Heartbeat { .. }
        | Fact::WatchAdvanced(_)
        | Fact::WatchFaulted(_)
        | Fact::AdvisoryRaised(_)
        | Fact::AdvisoryTaken { .. }
        | Fact::ToolsListed(_)
        | Fact::ToolFirstUsed { .. }
        | Fact::RunRevalidated(_)
        | Fact::ReviewConfirmed { .. }
        | Fact::RecoveryStarted { .. }
        | Fact::StateCheckpointed(_)
        | Fact::RunRestored { .. }
        | Fact::EventLogAnchored { .. }
        | Fact::LogPruned(_)
        | Fact::RunImported(_)
        | Fact::ScopesImported { .. }
        | Fact::ActionImported(_) => None,
    }
}
