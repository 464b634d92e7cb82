//! Files that a command is given to read.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::exit::Failure;

/// Opens a file, or stdin for `-`.
pub fn open_input(path: &Path) -> Result<Box<dyn io::BufRead>, Failure> {
    if path == "-" {
        return Ok(Box::new(io::stdin().lock()));
    }
    Ok(Box::new(io::BufReader::new(
        File::open(path).map_err(|error| Failure::usage(error).about(path.display()))?,
    )))
}

/// All of a file or of stdin, which can be `limit` bytes at most.
pub fn read_input(path: &Path, limit: usize) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    match open_input(path)?.take(limit as u64 + 1).read_to_end(&mut bytes) {
        Ok(length) if length <= limit => Ok(bytes),
        Ok(_) => {
            Err(Failure::usage(format!("it can be {} at most", bytesize::ByteSize(limit as u64))))
        }
        Err(error) => Err(Failure::usage(error)),
    }
    .map_err(|failure| failure.about(path.display()))
}
