//! Compiles a config file to a [`Policy`].

pub mod companions;
mod conditions;
mod conflicts;
pub mod egress;
mod fields;
mod network;
mod outcomes;
pub mod people;
pub mod read;
mod repeats;
mod rules;
mod schema;
pub mod tree;
mod twins;
mod unsafe_rules;

use std::fmt;
use std::sync::Arc;

use fields::TOP;
use read::Fields;
pub use schema::schema;
pub use tree::Format;
use tree::Node;

use crate::model::limits::{Limits, Slot};
use crate::model::mistake::Mistake;
use crate::model::rate::Rate;
use crate::model::text::printable;
use crate::policy::Policy;
use crate::protocol::host::Endpoint;

const PYTHON_TOP_FIELDS: &[&str] = &["upstreams", "tenant", "tenant_id"];
const MAX_SHOWN_CHARS: usize = 120;

#[derive(Debug)]
pub struct Compiled<T> {
    pub value: T,
    pub warnings: Vec<Diagnostic>,
}

/// `name` is the file's, for messages.
pub fn compile(name: &str, bytes: &[u8], format: Format) -> Result<Compiled<Policy>, Diagnostic> {
    compile_with(name, bytes, format, policy)
}

fn compile_with<T>(
    name: &str,
    bytes: &[u8],
    format: Format,
    read: impl FnOnce(&Node, &Lines, &mut Vec<Problem>) -> Result<T, Problem>,
) -> Result<Compiled<T>, Diagnostic> {
    let (text, undecodable) = decode(bytes);
    let lines = Lines::of(&text);
    let diagnose = |problem| Diagnostic::new(name, &text, &lines, problem);
    if let Some(at) = undecodable {
        return Err(diagnose(Problem::new(at, "this is not UTF-8", "save the file as UTF-8")));
    }
    let mut warnings = Vec::new();
    let value = tree::parse(&text, format)
        .and_then(|root| read(&root, &lines, &mut warnings))
        .map_err(diagnose)?;
    Ok(Compiled { value, warnings: warnings.into_iter().map(diagnose).collect() })
}

/// Whether a file holds only white space and JSON's comments.
pub fn is_blank(bytes: &[u8]) -> bool {
    jsonc_parser::parse_to_ast(&decode(bytes).0, &Default::default(), &Default::default())
        .is_ok_and(|parsed| parsed.value.is_none())
}

/// Reads UTF-8, or UTF-16 with its mark as PowerShell writes it. Also gives the first bad spot.
pub fn decode(bytes: &[u8]) -> (String, Option<usize>) {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    };
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " ");
    let bad = text.find([char::REPLACEMENT_CHARACTER, '\0']);
    (text, bad)
}

fn policy(root: &Node, lines: &Lines, warnings: &mut Vec<Problem>) -> Result<Policy, Problem> {
    let mut fields = Fields::of(root, "the config")?;
    let mut policy = Policy { is_configured: true, ..Policy::default() };
    match (fields.get("upstreams"), fields.get("routes")) {
        (Some(_), Some(routes)) => {
            return Err(routes.wrong(
                "a config has `routes` or `upstreams`, not both",
                "move every route under one of them",
            ));
        }
        (Some(upstreams), None) => {
            warnings.extend(fields.unknown(&[&TOP.names(), PYTHON_TOP_FIELDS].concat()));
            policy.routes =
                each(Some(upstreams), |node| rules::upstream(node, lines, warnings).map(Arc::new))?
                    .into();
        }
        (None, routes) => {
            fields = fields.only(&TOP.names())?;
            let is_stated = each(routes, |node| {
                Ok(Fields::of(node, "a route")?.get("on_duplicate").is_some())
            })?;
            let mut routes = each(routes, |node| rules::route(node, lines, warnings))?;
            repeats::check_agreement(&routes, lines)?;
            warnings.extend(twins::share_safeguards(&mut routes, lines));
            warnings.extend(unsafe_rules::find(&routes, is_stated.into_iter(), lines));
            policy.routes = Vec::from_iter(routes.into_iter().map(Arc::new)).into();
        }
    }
    policy.allows = each(fields.get("allow"), |node| rules::allow(node, lines))?.into();
    policy.denies = each(fields.get("deny"), |node| rules::deny(node, lines))?.into();
    policy.upstream_ca = each(fields.get("upstream_ca"), |node| node.text().map(Into::into))?;
    policy.limits = fields.or("limits", Limits::default(), limits)?;
    let tenants =
        ["bound_tenant", "tenant", "tenant_id"].into_iter().filter_map(|name| fields.get(name));
    policy.bound_tenant = tenants
        .into_iter()
        .find(|node| !node.text().is_ok_and(str::is_empty))
        .map(Node::named)
        .transpose()?;

    let bound = policy.bound_tenant.as_ref();
    policy.agents = fields.or("agents", Vec::new(), |node| network::agents(node, bound))?;
    policy.upstream_proxy = fields.maybe("upstream_proxy", network::upstream_proxy)?;
    policy.ca = fields.maybe("ca", network::ca)?;
    policy.operators = fields.or("operators", Vec::new(), people::operators)?;
    policy.approvals = fields.or("approvals", Default::default(), people::approvals)?;
    policy.dashboard_url = fields.maybe("dashboard_url", people::dashboard_url)?;
    warnings.extend(people::unfillable(&policy, lines));

    let endpoint = |text: &str| {
        Endpoint::parse(text.trim()).ok_or_else(|| {
            Mistake::new(
                format!("`{text}` is not a host and port"),
                "write it like \"api.example.com:443\" = \"127.0.0.1:9443\"",
            )
        })
    };
    for entry in fields.or("connect_to", &[][..], |node| node.entries("`connect_to`"))? {
        if TOP.names().contains(&entry.name.as_str()) {
            let cause = format!("`{}` is under [connect_to]", entry.name);
            return Err(Problem::new(entry.at, cause, read::MOVE_TO_TOP));
        }
        let from = endpoint(&entry.name).map_err(|mistake| Problem { at: entry.at, mistake })?;
        if policy.connect_to.insert(from, entry.node.parsed(endpoint)?).is_some() {
            return Err(Problem::new(entry.at, "this host and port is pinned twice", "keep one"));
        }
    }

    conflicts::check(&policy, lines)?;
    policy.types = conflicts::types(&policy, lines)?;
    Ok(policy)
}

fn each<T>(
    list: Option<&Node>,
    read: impl FnMut(&Node) -> Result<T, Problem>,
) -> Result<Vec<T>, Problem> {
    list.into_iter().flat_map(Node::items).map(read).collect()
}

fn limits(node: &Node) -> Result<Limits, Problem> {
    let mut limits = Limits::default();
    let names: Vec<_> = limits.slots().map(|(name, _)| name).collect();
    let fields = Fields::of(node, "`limits`")?.only(&names)?;
    for (name, slot) in limits.slots() {
        match (fields.get(name), slot) {
            (None, _) => {}
            (Some(node), Slot::Bytes(limit, least, most)) => *limit = node.bytes(least, most)?,
            (Some(node), Slot::Count(limit, least, most)) => *limit = node.count(least, most)?,
            (Some(node), Slot::Time(limit)) => *limit = node.positive_duration()?,
            (Some(node), Slot::Rate(limit)) => *limit = Some(node.parsed(Rate::parse)?),
        }
    }
    Ok(limits)
}

/// A mistake at a byte offset.
#[derive(Debug)]
pub struct Problem {
    at: usize,
    pub mistake: Mistake,
}

impl Problem {
    pub fn new(at: usize, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { at, mistake: Mistake::new(cause, fix) }
    }
}

/// The offset at which each line starts.
struct Lines(Vec<usize>);

impl Lines {
    fn of(text: &str) -> Self {
        Self([0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect())
    }

    fn number_at(&self, offset: usize) -> usize {
        self.0.partition_point(|start| *start <= offset)
    }

    fn start_of(&self, line: usize) -> usize {
        self.0.get(line.saturating_sub(1)).copied().unwrap_or(0)
    }
}

/// A mistake shown with its file, its line and its fix.
#[derive(Debug, thiserror::Error)]
pub struct Diagnostic {
    file: String,
    line: usize,
    column: usize,
    source_line: Option<String>,
    mistake: Mistake,
}

impl Diagnostic {
    /// For a file of which any line may hold a secret.
    fn without_line(self) -> Self {
        Self { source_line: None, ..self }
    }

    fn new(file: &str, text: &str, lines: &Lines, problem: Problem) -> Self {
        let line = lines.number_at(problem.at);
        let start = lines.start_of(line);
        let column = text.get(start..problem.at).map_or(0, |before| before.chars().count());
        let source_line = text[start..].lines().next().unwrap_or_default().replace('\t', " ");
        let source_line = Some(source_line).filter(|_| !may_hold_secrets(text));
        Self { file: file.into(), line, column: column + 1, source_line, mistake: problem.mistake }
    }
}

/// A secret belongs in a variable or a file. But one may have been written out, and in a file that
/// does not parse there is no telling on which line, so no line of such a file is shown.
fn may_hold_secrets(text: &str) -> bool {
    let is_comment = |line: &&str| line.starts_with('#') || line.starts_with("//");
    text.lines().map(str::trim).filter(|line| !is_comment(line)).any(|line| {
        let line = line.to_lowercase().replace('-', "_");
        ["set_header", "agents", "operators", "upstream_proxy"]
            .iter()
            .any(|field| line.contains(field))
    })
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, column, mistake, .. } = self;
        writeln!(f, "{file}:{line}:{column}: {}", printable(&mistake.cause))?;
        if let Some(source_line) = &self.source_line {
            let skipped = column.saturating_sub(MAX_SHOWN_CHARS * 2 / 3);
            let shown: String = source_line.chars().skip(skipped).take(MAX_SHOWN_CHARS).collect();
            writeln!(f, "{line:>5} | {}", printable(&shown))?;
            writeln!(f, "      | {:>width$}", "^", width = column - skipped)?;
        }
        write!(f, "  fix: {}", printable(&mistake.fix))
    }
}
