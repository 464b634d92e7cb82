//! Warns of rules that an earlier release wrote into configs, from a preset or from `suggest`, and that
//! can swallow an effect or let one by. They keep their meaning until their owner replaces them.

use http::Method;

use super::{Lines, Problem};
use crate::policy::rules::rule::{Methods, OnDuplicate, Route};

/// A route of an earlier preset. It is known by its type and its key.
struct Outdated {
    preset: &'static str,
    action_type: &'static str,
    key_template: &'static str,
    danger: &'static str,
}

const FOR_EVER: &str =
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
        danger: FOR_EVER,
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
        danger: FOR_EVER,
    },
    Outdated {
        preset: "slack",
        action_type: "slack.webhook",
        key_template: "{@fingerprint}",
        danger: FOR_EVER,
    },
    Outdated {
        preset: "sendgrid",
        action_type: "sendgrid.email",
        key_template: "{@fingerprint}",
        danger: FOR_EVER,
    },
    Outdated {
        preset: "twilio",
        action_type: "twilio.message",
        key_template: "{@fingerprint}",
        danger: FOR_EVER,
    },
    Outdated {
        preset: "twilio",
        action_type: "twilio.call",
        key_template: "{@fingerprint}",
        danger: FOR_EVER,
    },
];

/// `is_stated` says of each route whether it spells out `on_duplicate`, and so has been thought about.
pub fn find(
    routes: &[Route],
    is_stated: impl Iterator<Item = bool>,
    lines: &Lines,
) -> Vec<Problem> {
    let warn = |(route, is_stated): (&Route, bool)| {
        let (cause, fix) = outdated_preset(route, is_stated, routes)
            .or_else(|| replays_a_state(route).filter(|_| !is_stated))?;
        Some(Problem::new(lines.start_of(route.rule.line), cause, fix))
    };
    routes.iter().zip(is_stated).filter_map(warn).collect()
}

fn outdated_preset(route: &Route, is_stated: bool, routes: &[Route]) -> Option<(String, String)> {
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
        || (is_stated && *danger == FOR_EVER)
        || routes.iter().any(is_narrowed);
    (!is_mended).then(|| {
        (
            format!("this route is from an earlier {preset} preset, and is unsafe: {danger}"),
            format!(
                "delete that preset's rules and its `## Preset:` line, run `continuum init --preset {preset}`, then `continuum check`"
            ),
        )
    })
}

fn replays_a_state(route: &Route) -> Option<(String, String)> {
    let sets_a_state = [Method::PUT, Method::PATCH, Method::DELETE].into_iter().find(
        |method| matches!(&route.rule.methods, Methods::Only(methods) if methods.contains(method)),
    )?;
    let is_swallowing = route.on_duplicate == OnDuplicate::Replay
        && route.repeat_after.is_none()
        && route.key_template.to_string() == "{@fingerprint}";
    is_swallowing.then(|| {
        (
            format!("this route replays a {sets_a_state} that it has seen, so setting a, then b, then a again ends at b"),
            "add on_duplicate = \"send\", or on_duplicate = \"replay\" if a repeat is never meant".into(),
        )
    })
}
