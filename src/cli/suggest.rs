//! `continuum suggest`. All that it prints is TOML or a comment, so it can be appended to a config.

use std::io;

use serde_json::{Value, json};

use super::args::OneRun;
use super::exit::{Exit, Outcome};
use super::home::{Home, require_run};
use super::output::{Out, say};
use crate::ledger::Fault;
use crate::model::event::{Counted, Fact};
use crate::model::refusal::Code;
use crate::model::text::counted;
use crate::policy::suggest::{NewAllow, NewRoute, Sightings, Suggester, Suggestions};
use crate::store::Access;

pub fn run(home: &Home, args: &OneRun, out: &mut Out) -> Outcome {
    let (config, ledger) = (home.config(false)?, home.ledger(Access::Read)?);
    let (snapshot, mut suggester) = (ledger.snapshot()?, Suggester::new(&config.policy));
    require_run(&*snapshot, args.run.as_ref())?;
    for event in snapshot.events(args.run.as_ref(), 0) {
        match event?.1.open().map_err(|violation| Fault::Damaged(violation.to_string()))?.fact {
            Fact::RequestLearned(Counted { what, count }) => suggester.add_unmatched(&what, count),
            Fact::RequestRefused(Counted { what, count })
                if what.traffic.unmatched
                    || (what.code == Code::HostDenied && what.traffic.method == "CONNECT") =>
            {
                suggester.add_unmatched(&what.traffic, count)
            }
            Fact::WriteAllowed(Counted { what, count }) => suggester.add_allowed(&what, count),
            _ => {}
        }
    }
    let suggestions = suggester.finish();
    match out.is_json {
        true => out.json(&suggestions)?,
        false => print(&suggestions, out)?,
    }
    Ok(Exit::Fine)
}

fn print(
    Suggestions { allow, routes, unguarded_writes, left_out }: &Suggestions,
    out: &mut Out,
) -> io::Result<()> {
    if allow.is_empty() && routes.is_empty() {
        say(
            "no rules to suggest: the config speaks of every request in the log. `continuum gateway --learn` records more",
        );
    } else {
        out.line("")?;
        out.line(
            "# Suggested from what agents asked for, which is not proof that they should have it.",
        )?;
        out.line("")?;
    }
    for NewAllow { host, prefix, methods, websocket, connect_only, seen } in allow {
        if *connect_only {
            out.line("# Only a refused tunnel was seen. --learn shows what is inside; if it is not HTTP, it needs tunnel = true.")?;
        }
        let fields = json!({
            "host": host,
            "prefix": Some(prefix).filter(|prefix| *prefix != "/"),
            "methods": Some(methods).filter(|methods| methods.len() > 2),
            "websocket": websocket.then_some(true),
            "agents": agents(seen),
        });
        out.table(format!("[[allow]]  # {}", counted(seen.count, "request")), &fields)?;
    }
    for NewRoute { host, place, methods, action_type, key_template, candidates, seen } in routes {
        out.line(
            "# Check the key: two calls with one key are one effect, and the second is not sent.",
        )?;
        if !candidates.is_empty() {
            out.line(format!("# It could be made from: {{{}}}", candidates.join("} {")))?;
        }
        if candidates.iter().any(|name| name == "query" || name == "jsonrpc") {
            out.line("# If reads go here too (GraphQL, JSON-RPC), add a `when`, or they will be replayed.")?;
        }
        let fields = json!({
            "host": host,
            "path": place.get("path"),
            "prefix": place.get("prefix"),
            "methods": methods,
            "agents": agents(seen),
            "action_type": action_type,
            "key_template": key_template,
            "claim": "auto",
        });
        out.table(format!("[[routes]]  # {}", counted(seen.count, "request")), &fields)?;
    }
    if !unguarded_writes.is_empty() {
        out.line("# An allow let these by unguarded. Give a route to any that has a side effect.")?;
    }
    for write in unguarded_writes {
        out.line(format!(
            "#   {} {}{}  ({})",
            write.method,
            write.host,
            write.path,
            counted(write.count, "time")
        ))?;
    }
    if *left_out > 0 {
        say(format!(
            "note: {} left out, since there were too many kinds",
            counted(*left_out, "request")
        ));
    }
    Ok(())
}

fn agents(seen: &Sightings) -> Value {
    json!(Some(&seen.agents).filter(|agents| !agents.is_empty()))
}
