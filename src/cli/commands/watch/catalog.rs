//! `continuum catalog`: lists the tools and the skills that each client has been given.

use serde_json::json;

use crate::app::home::Home;
use crate::cli::args::watch::CatalogArgs;
use crate::cli::exit::{CliResult, Exit};
use crate::cli::output::{ListPrinter, Output, say};
use crate::model::text::{clipped, printable};
use crate::ops::catalog::Catalog;
use crate::store::Access;

const MAX_SHOWN_CHARS: usize = 80;

pub fn run(home: &Home, args: &CatalogArgs, out: &mut Output) -> CliResult {
    let config = home.config()?;
    let database = home.database(Access::Read)?;
    let tenant = config.policy.bound_tenant.as_ref();
    let Catalog { mut by_client, problems } =
        Catalog::of_project(&*database.snapshot()?, tenant, &home.project())?;
    by_client.retain(|client, _| {
        args.client.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(client))
    });
    if out.is_json {
        let clients: Vec<_> = by_client
            .iter()
            .map(|(client, tools)| json!({"client": client, "tools": tools}))
            .collect();
        out.json(&json!({"version": 1, "clients": clients, "problems": problems}))?;
    } else {
        let mut list = ListPrinter::new("tools", ["CLIENT", "NAME", "DESCRIPTION"]);
        for (client, tools) in &by_client {
            for (name, description) in tools {
                let first_line =
                    clipped(description.lines().next().unwrap_or_default(), MAX_SHOWN_CHARS);
                list.push(out, name, || [client.clone(), name.to_string(), first_line.into()])?;
            }
        }
        list.finish(out)?;
    }
    for problem in &problems {
        say(format!("error: {}", printable(problem)));
    }
    Ok(if problems.is_empty() { Exit::Success } else { Exit::Error })
}
