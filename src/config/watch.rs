//! Declares and reads `[watch]`.

use super::Problem;
use super::fields::Shape::{Choice, Duration, Flag, List, Number, Text};
use super::fields::{TableSpec, field, names_of};
use super::read::Fields;
use super::tree::Node;
use crate::model::advisory::Category;
use crate::policy::ShellCommand;
use crate::policy::watch::{DEFAULT_JUDGE_TIMEOUT, WatchSettings};

pub(super) const WATCH: TableSpec = TableSpec {
    noun: "`watch`",
    groups: &[&[
        field("gateways", Flag, "Whether gateways watch every open run"),
        field("interval", Duration, "The pause between two looks at the log"),
        field("cooldown", Duration, "For how long one subject gets no further advisory"),
        field("failures", Number, "How many failures of one effect, or of the agent, are reported"),
        field("repeats", Number, "How many of anything else in a row are reported"),
        field("stall_after", Duration, "For how long a run may be busy without progress"),
        field("ignore", List(&Choice(names_of::<Category>)), "Categories that are never raised"),
        field("freeze", Flag, "Whether an advisory of review_required freezes its run"),
        field(
            "judge",
            Text,
            "A shell command that reads a run's newest events and gives an opinion",
        ),
        field("judge_interval", Duration, "The least time between two questions about one run"),
        field("judge_timeout", Duration, "How long the judge may take"),
    ]],
    required: &[],
};

/// A rule looks back over some hundreds of events, so it could never count to a large number.
const MAX_THRESHOLD: usize = 50;

pub(super) fn read(node: &Node) -> Result<WatchSettings, Problem> {
    let fields = Fields::read(node, &WATCH)?;
    let default = WatchSettings::default();
    let threshold = |node: &Node| Ok(node.count(2, MAX_THRESHOLD)? as u64);
    let timeout =
        fields.read_or("judge_timeout", DEFAULT_JUDGE_TIMEOUT, Node::positive_duration)?;
    let judge = |node: &Node| match node.text()? {
        "" => Err(node.problem("the judge is empty", "give a command, or remove the field")),
        command => Ok(ShellCommand { command: command.into(), timeout }),
    };
    Ok(WatchSettings {
        gateways: fields.read_or("gateways", true, Node::flag)?,
        interval: fields.read_or("interval", default.interval, Node::positive_duration)?,
        cooldown: fields.read_or("cooldown", default.cooldown, Node::duration)?,
        failures: fields.read_or("failures", default.failures, threshold)?,
        repeats: fields.read_or("repeats", default.repeats, threshold)?,
        stall_after: fields.read_or("stall_after", default.stall_after, Node::positive_duration)?,
        ignore: fields.list("ignore", Node::choice)?,
        freeze: fields.read_or("freeze", default.freeze, Node::flag)?,
        judge: fields.optional("judge", judge)?,
        judge_interval: fields.read_or(
            "judge_interval",
            default.judge_interval,
            Node::positive_duration,
        )?,
    })
}
