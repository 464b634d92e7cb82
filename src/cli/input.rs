//! Reads the files that a command is given. The path `-` stands for stdin.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use bytesize::ByteSize;

use super::exit::CliError;

/// Opens a file or stdin, to be read as a stream.
pub fn open_input(path: &Path) -> Result<Box<dyn BufRead>, CliError> {
    if path == "-" {
        return Ok(Box::new(io::stdin().lock()));
    }
    let file = File::open(path).map_err(|error| CliError::usage(error).about(path.display()))?;
    Ok(Box::new(BufReader::new(file)))
}

/// Reads all of a file or of stdin. Fails if there are more than `limit` bytes.
pub fn read_input(path: &Path, limit: usize) -> Result<Vec<u8>, CliError> {
    let mut bytes = Vec::new();
    open_input(path)?
        .take(limit as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| CliError::usage(error).about(path.display()))?;
    if bytes.len() > limit {
        let message = format!("it can be {} at most", ByteSize(limit as u64));
        return Err(CliError::usage(message).about(path.display()));
    }
    Ok(bytes)
}

/// Adds headers that were given on the command line, each as `Name: value`.
pub fn add_headers(
    request: http::request::Builder,
    lines: &[String],
) -> Result<http::request::Builder, CliError> {
    lines.iter().try_fold(request, |request, line| {
        let (name, value) = line
            .split_once(':')
            .ok_or_else(|| CliError::usage("write a header as 'Name: value'"))?;
        Ok(request.header(name.trim(), value.trim()))
    })
}
