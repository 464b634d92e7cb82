//! `continuum generate`: what shells, `man` and editors need, made from the code.

use std::io::Write;

use crate::cli::args::Generate;
use crate::cli::exit::{Exit, Failure, Outcome};
use crate::cli::help;
use crate::cli::output::{Out, say};
use crate::config::schema;

pub fn run(what: Generate, out: &mut Out) -> Outcome {
    let mut text = Vec::new();
    match what {
        Generate::Completions { shell } => {
            clap_complete::generate(shell, &mut help::command(), "continuum", &mut text);
        }
        Generate::Man { out: None } => clap_mangen::Man::new(help::command()).render(&mut text)?,
        Generate::Man { out: Some(directory) } => {
            std::fs::create_dir_all(&directory)
                .and_then(|()| clap_mangen::generate_to(help::command(), &directory))
                .map_err(|why| Failure::error(why).about(directory.display()))?;
            say(format!("wrote the man pages to {}", directory.display()));
        }
        Generate::Schema => writeln!(text, "{:#}", schema())?,
    }
    out.write_all(&text)?;
    Ok(Exit::Fine)
}
