//! Reads a gated tool's `similarity`, which is a name such as `"fuzzy"` or a table with a `kind`.
//!
//! The Python CONTINUUM answers a call that is like an earlier one with that call's result. Here a
//! likeness only holds the call for a person, since two calls that differ in an amount are alike too.

use strum::{Display, IntoStaticStr, VariantArray};

use crate::config::Problem;
use crate::config::read::Fields;
use crate::config::tree::Node;

const DEFAULT_REPLAY_PERCENT: u8 = 90;
const DEFAULT_FORK_PERCENT: u8 = 50;

#[derive(Clone, Copy, PartialEq, Eq, Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
enum Kind {
    Exact,
    Fuzzy,
    Embedding,
}

/// Returns the percentage of words in common from which a call is held, or `None` for `exact`.
///
/// The Python CONTINUUM lets no call through from its lower threshold on, so that one is taken.
pub fn read(node: &Node, warnings: &mut Vec<Problem>) -> Result<Option<u8>, Problem> {
    let (kind, percent) = if node.is_table() {
        let known = ["kind", "replay_threshold", "fork_threshold", "embedder"];
        let fields = Fields::of(node, "`similarity`")?.only(&known)?;
        let replay = fields.read_or("replay_threshold", DEFAULT_REPLAY_PERCENT, percent)?;
        let fork = fields.read_or("fork_threshold", DEFAULT_FORK_PERCENT, percent)?;
        (fields.read_or("kind", Kind::Exact, Node::choice)?, replay.min(fork))
    } else {
        (node.choice()?, DEFAULT_FORK_PERCENT)
    };
    if kind == Kind::Embedding {
        warnings.push(node.problem(
            "no embedder is run, so calls are compared by the words that they share",
            "use \"fuzzy\", which does the same",
        ));
    }
    Ok((kind != Kind::Exact).then_some(percent))
}

fn percent(node: &Node) -> Result<u8, Problem> {
    let share = node.text()?.parse::<f64>().ok().filter(|share| (0.0..=1.0).contains(share));
    let share = share
        .ok_or_else(|| node.problem("this must be a number from 0 to 1", "write it like 0.9"))?;
    Ok((share * 100.0).round() as u8)
}
