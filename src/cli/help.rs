//! Lays out `--help`: the commands in groups, with examples. The text for each command and flag
//! comes from the doc comments in `args/`.

use std::fmt::Write;

use clap::{Command, CommandFactory};

use super::args::Cli;

/// Each group's title, and the names of its commands. The first group has the ten commands that a
/// new user needs, in the order in which they come to need them.
const GROUPS: &[(&str, &str)] = &[
    ("Start here", "demo init check exec actions resolve suggest gateway env doctor"),
    ("Effects", "report undo caps plan claim reconcile budget authority"),
    ("People", "dashboard approvals approve reject repeats freeze thaw revoke notify-test"),
    ("Runs", "start runs recordings record status inspect health tree fork complete"),
    ("Watching", "watch advice catalog"),
    ("Recovery", "resume validate show-contract confirm checkpoint history diff replay rewind"),
    ("For agents", "wrap-mcp mcp serve hooks gate observe briefing precompact mailbox"),
    ("The log", "events export verify compact prune attest-keygen attest attest-verify"),
    ("Upkeep", "ping ca backup repair migrate import generate benchmark"),
];

/// The examples at the end of the top-level help.
const FIRST_STEPS: &[&str] = &[
    "demo",
    "init --preset stripe",
    "exec --isolate -- python agent.py",
    "actions --status unknown",
    "help gateway",
];

/// Each of these examples is shown in the help of the command that it starts with.
const EXAMPLES: &[&str] = &[
    "gateway --admin 127.0.0.1:9090",
    "gateway --learn",
    "exec -- curl https://api.example.com/v1/charges -d order_id=42",
    "exec --isolate --run-id nightly -- python agent.py",
    "exec --run-id invoices-dec --durable --restarts 5 -- python agent.py",
    "exec --dry-run -- python agent.py",
    "report invoices-dec",
    "undo invoices-dec",
    "undo invoices-dec --yes",
    "plan check plan.toml",
    "plan certify release plan.toml",
    "plan show release --mermaid",
    "plan accept release test",
    "plan accept release --follow",
    "init --preset stripe,slack",
    "check POST https://api.example.com/v1/charges -d order_id=42",
    "env --shell fish --run-id nightly",
    "ca export --bundle",
    "claim charge charge:42 --expect amount=1000",
    "actions --status unknown",
    "resolve action_0123456789abcdef0123456789abcdef --occurred --external-id ch_1",
    "resolve charge charge:42 --not-occurred",
    "resolve action_0123456789abcdef0123456789abcdef --different",
    "recordings invoices-dec --drop-after 12",
    "reconcile --dry-run",
    "freeze nightly --note 'it loops'",
    "freeze --agent billing",
    "start nightly --goal 'Send the invoices' --capability network_access",
    "record nightly dependency invoices version=v7",
    "resume nightly --env invoices=v7",
    "rewind nightly --to 3 --dry-run",
    "hooks install claude-code --with-gate --with-gateway",
    "hooks install codex --with-advice",
    "watch nightly --once",
    "advice nightly --json",
    "catalog --client claude-code",
    "wrap-mcp billing -- python server.py",
    "suggest --mcp https://mcp.example.com/mcp",
    "suggest --mcp-server billing -- python server.py",
    "serve --transport http --port 8770",
    "events nightly --follow",
    "verify --file export.jsonl",
    "attest nightly --key signer.pem --out nightly.json",
    "attest-verify --attest nightly.json --trusted-key signer.pem.pub",
    "migrate --to postgres://continuum@db.example.com/continuum",
    "generate completions bash",
    "generate man --out man1",
];

/// Returns the whole command line, with its help laid out.
pub fn command() -> Command {
    let command = Cli::command().mut_subcommands(add_examples);
    let groups = list_groups(&command);
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n{groups}\nOptions:\n{{options}}{{after-help}}"
    );
    command.help_template(template).after_help(list_examples(FIRST_STEPS))
}

fn add_examples(command: Command) -> Command {
    let is_own = |line: &&str| line.split(' ').next() == Some(command.get_name());
    let own: Vec<_> = EXAMPLES.iter().copied().filter(is_own).collect();
    if own.is_empty() { command } else { command.after_help(list_examples(&own)) }
}

/// Lists the commands by group, each with the first sentence of its description.
fn list_groups(command: &Command) -> String {
    let mut text = String::new();
    for (title, names) in GROUPS {
        let _ = write!(text, "\n{title}:\n");
        for subcommand in names.split(' ').filter_map(|name| command.find_subcommand(name)) {
            let about = subcommand.get_about().map(ToString::to_string).unwrap_or_default();
            let first_sentence = about.split(". ").next().unwrap_or_default();
            let _ = writeln!(text, "  {:<15}{first_sentence}", subcommand.get_name());
        }
    }
    text
}

fn list_examples(lines: &[&str]) -> String {
    lines.iter().fold("Examples:".into(), |text, line| text + "\n  continuum " + line)
}

#[cfg(test)]
mod tests {
    use clap::error::ErrorKind;

    use super::*;

    #[test]
    fn every_command_is_in_one_group_and_every_example_parses() {
        let command = command();
        let shown = command.get_subcommands().filter(|command| !command.is_hide_set());
        let mut shown: Vec<_> = shown.map(Command::get_name).collect();
        let mut grouped: Vec<_> = GROUPS.iter().flat_map(|(_, names)| names.split(' ')).collect();
        shown.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(shown, grouped);
        for line in EXAMPLES.iter().chain(FIRST_STEPS) {
            let words = shlex::split(&format!("continuum {line}")).unwrap();
            if let Err(error) = command.clone().try_get_matches_from(words) {
                assert_eq!(error.kind(), ErrorKind::DisplayHelp, "{line}: {error}");
            }
        }
    }
}
