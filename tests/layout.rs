//! The rules of the source's layout, which `docs/internals/architecture.md` explains.

use std::path::{Path, PathBuf};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");
const LAST_PURE_LAYER: &str = "watch";

/// A source file without its comments and its unit tests.
struct SourceFile {
    /// The path within `src/`.
    path: PathBuf,
    /// The place of the file's layer in `lib.rs`.
    depth: usize,
    code: String,
}

/// Returns the top-level modules in the order in which `lib.rs` declares them.
fn layers() -> Vec<&'static str> {
    let lines = include_str!("../src/lib.rs").lines();
    lines.filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect()
}

fn rust_files(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(rust_files(&path));
        } else if path.extension() == Some("rs".as_ref()) {
            files.push(path);
        }
    }
    files
}

fn source_files() -> Vec<SourceFile> {
    let layers = layers();
    let mut files = Vec::new();
    for absolute in rust_files(Path::new(SOURCE)) {
        let path = absolute.strip_prefix(SOURCE).unwrap().to_owned();
        let module = path.with_extension("");
        let top = module.iter().next().unwrap().to_str().unwrap();
        if ["lib", "main", "bin"].contains(&top) || module.iter().any(|part| part == "tests") {
            continue;
        }
        let depth = layers.iter().position(|layer| *layer == top).unwrap();
        let text = std::fs::read_to_string(absolute).unwrap();
        let lines = text.lines().take_while(|line| *line != "mod tests {");
        let code: Vec<_> = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
        files.push(SourceFile { path, depth, code: code.join("\n") });
    }
    assert!(files.len() > 100);
    files
}

/// Returns a line for each of the `words` that each of the files contains.
fn uses<'a>(files: impl Iterator<Item = &'a SourceFile>, words: &[&str]) -> Vec<String> {
    let mut found = Vec::new();
    for file in files {
        for word in words.iter().filter(|word| file.code.contains(**word)) {
            found.push(format!("{} has {word}", file.path.display()));
        }
    }
    found
}

#[test]
fn a_layer_imports_only_from_the_layers_before_it() {
    let files = source_files();
    // These two spellings would hide the layer that an import names.
    let mut found = uses(files.iter(), &["use crate::{", "super::super"]);
    for (depth, layer) in layers().into_iter().enumerate() {
        let earlier = || files.iter().filter(|file| file.depth < depth);
        found.extend(uses(earlier(), &[&format!("crate::{layer}")]));
        // In a layer's own root file, `super` is the crate.
        let is_root = |file: &&SourceFile| {
            let depth = file.path.iter().count();
            depth == 1 || (depth == 2 && file.path.ends_with("mod.rs"))
        };
        found.extend(uses(earlier().filter(is_root), &[&format!("super::{layer}")]));
    }
    assert_eq!(found, [""; 0]);
}

#[test]
fn the_pure_layers_do_no_io_and_read_no_clock() {
    let last = layers().iter().position(|layer| *layer == LAST_PURE_LAYER).unwrap();
    let impure = ["tokio", "hyper::", "redb::", "std::fs", "std::env", "std::process", "::now()"];
    assert_eq!(uses(source_files().iter().filter(|file| file.depth <= last), &impure), [""; 0]);
}

#[test]
fn async_and_blocking_code_meet_in_one_file() {
    let files = source_files();
    let others = files.iter().filter(|file| file.path != Path::new("store/blocking.rs"));
    assert_eq!(uses(others, &["spawn_blocking", "block_on(", "pollster"]), [""; 0]);
}
