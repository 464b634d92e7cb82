//! `continuum generate`: writes shell completions, man pages and the config's JSON Schema.

use std::io::Write;

use crate::cli::args::GenerateCommand;
use crate::cli::exit::{CliError, CliResult, Exit};
use crate::cli::help;
use crate::cli::output::{Output, say};
use crate::config::schema;

pub fn run(command: GenerateCommand, out: &mut Output) -> CliResult {
    let mut text = Vec::new();
    match command {
        GenerateCommand::Completions { shell } => {
            clap_complete::generate(shell, &mut help::command(), "continuum", &mut text);
        }
        GenerateCommand::Man { out: None } => {
            clap_mangen::Man::new(help::command()).render(&mut text)?
        }
        GenerateCommand::Man { out: Some(directory) } => {
            std::fs::create_dir_all(&directory)
                .and_then(|()| clap_mangen::generate_to(help::command(), &directory))
                .map_err(|why| CliError::error(why).about(directory.display()))?;
            say(format!("wrote the man pages to {}", directory.display()));
        }
        GenerateCommand::Schema => writeln!(text, "{:#}", schema())?,
    }
    out.write_all(&text)?;
    Ok(Exit::Success)
}
