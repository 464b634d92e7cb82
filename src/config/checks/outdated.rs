//! Warns of unsafe routes that an earlier release wrote into configs, from a preset or from `suggest`.
//!
//! Such a route can drop an effect that was meant, or let one through unguarded. The route keeps its
//! meaning until its owner replaces it.

use http::Method;

use super::problem_with;
use crate::config::{LineIndex, Problem};
use crate::model::mistake::Mistake;
use crate::policy::rules::rule::{Methods, OnDuplicate, Route};

/// A route of an earlier preset, which is recognised by its action type and key template.
struct Outdated {
    preset: &'static str,
    action_type: &'static str,
    key_template: &'static str,
    /// What can go wrong, in the words of the warning.
    danger: &'static str,
}

const NEVER_SENT_AGAIN: &str =
    "the same message is never sent again, even days later, and the caller is told that it was";

const OUTDATED: [Outdated; 12] = [
    Outdated {
        preset: "github",
        action_type: "github.mutation",
        key_template: "{@fingerprint}",
        danger: "it admits every GraphQL mutation, so `gh pr merge` gets around the merge route, and closing an issue a second time is not sent",
    },
    Outdated {
        preset: "github",
        action_type: "github.comment",
        key_template: "{@path.owner}/{@path.repo}#{@path.number}:{@fingerprint}",
        danger: NEVER_SENT_AGAIN,
    },
    Outdated {
        preset: "resend",
        action_type: "resend.email",
        key_template: "{@fingerprint}",
        danger: "it ignores the caller's Idempotency-Key, so two emails that are meant can become one, and one can become two",
    },
    Outdated {
        preset: "resend",
        action_type: "resend.batch",
        key_template: "{@fingerprint}",
        danger: "it ignores the caller's Idempotency-Key",
    },
    Outdated {
        preset: "stripe",
        action_type: "stripe.capture",
        key_template: "{@path.id}",
        danger: "a second partial capture of the same amount reports success and is not sent",
    },
    Outdated {
        preset: "stripe",
        action_type: "stripe.transfer",
        key_template: "{metadata.order_id}",
        danger: "an order can have only one transfer, and keys ignore Stripe-Account",
    },
    Outdated {
        preset: "stripe",
        action_type: "stripe.confirm",
        key_template: "{@path.id}:{@fingerprint}",
        danger: "confirming again after a payment has failed late reports the first answer and is not sent",
    },
    Outdated {
        preset: "slack",
        action_type: "slack.message",
        key_template: "{channel}:{@fingerprint}",
        danger: NEVER_SENT_AGAIN,
    },
    Outdated {
        preset: "slack",
        action_type: "slack.webhook",
        key_template: "{@fingerprint}",
        danger: NEVER_SENT_AGAIN,
    },
    Outdated {
        preset: "sendgrid",
        action_type: "sendgrid.email",
        key_template: "{@fingerprint}",
        danger: NEVER_SENT_AGAIN,
    },
    Outdated {
        preset: "twilio",
        action_type: "twilio.message",
        key_template: "{@fingerprint}",
        danger: NEVER_SENT_AGAIN,
    },
    Outdated {
        preset: "twilio",
        action_type: "twilio.call",
        key_template: "{@fingerprint}",
        danger: NEVER_SENT_AGAIN,
    },
];

/// Returns a warning for each outdated route. `states_on_duplicate` says of each route whether the
/// user wrote its `on_duplicate`, which shows that they have thought about repeats.
pub fn find(routes: &[Route], states_on_duplicate: &[bool], lines: &LineIndex) -> Vec<Problem> {
    let warning = |(route, &is_stated): (&Route, &bool)| {
        let Mistake { cause, fix } = outdated_preset(route, is_stated, routes)
            .or_else(|| replays_state_change(route).filter(|_| !is_stated))?;
        Some(problem_with(&route.rule, lines, cause, fix))
    };
    routes.iter().zip(states_on_duplicate).filter_map(warning).collect()
}

/// Recognises a route in [`OUTDATED`], unless its owner has since made it safe.
fn outdated_preset(route: &Route, states_on_duplicate: bool, routes: &[Route]) -> Option<Mistake> {
    let Outdated { preset, danger, .. } = OUTDATED.iter().find(|old| {
        old.action_type == route.action_type.as_str()
            && old.key_template == route.key_template.to_string()
    })?;
    let is_narrowed = |other: &Route| {
        let when = other.rule.when.as_ref().filter(|_| other.action_type == route.action_type);
        when.is_some_and(|when| {
            when.condition.field.is_some() || !when.condition.graphql_fields.is_empty()
        })
    };
    let is_mended = route.repeat_after.is_some()
        || (states_on_duplicate && *danger == NEVER_SENT_AGAIN)
        || routes.iter().any(is_narrowed);
    (!is_mended).then(|| { Mistake::new(
            format!("this route is from an earlier {preset} preset, and is unsafe: {danger}"),
            format!(
                "delete that preset's rules and its `## Preset:` line, run `continuum init --preset {preset}`, then `continuum check`"
            ),
        )
    })
}

/// Recognises a PUT, PATCH or DELETE route that is keyed by its fingerprint alone and never repeats.
fn replays_state_change(route: &Route) -> Option<Mistake> {
    let setter = [Method::PUT, Method::PATCH, Method::DELETE].into_iter().find(
        |method| matches!(&route.rule.methods, Methods::Only(methods) if methods.contains(method)),
    )?;
    let drops_repeats = route.on_duplicate == OnDuplicate::Replay
        && route.repeat_after.is_none()
        && route.key_template.to_string() == "{@fingerprint}";
    drops_repeats.then(|| { Mistake::new(
            format!("this route replays a {setter} that it has seen, so setting a, then b, then a again ends at b"),
            "add on_duplicate = \"send\", or on_duplicate = \"replay\" if a repeat is never meant",
        )
    })
}
