//! What earlier releases wrote, in `tests/released`, and what programs were written against.

mod interface;
mod stores;
mod upkeep;

use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::harness::*;

/// A ledger that a release wrote, with its config, in a project of its own.
struct Kept {
    world: World,
    /// The API that the config guards.
    upstream: Upstream,
    format: u32,
    /// The name of the store that wrote the ledger: `redb` or `postgres`.
    store: &'static str,
}

fn kept_path(format: u32, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/released/{format}/{name}"))
}

fn kept_text(format: u32, name: &str) -> String {
    std::fs::read_to_string(kept_path(format, name)).unwrap()
}

fn unzipped(format: u32, name: &str) -> Vec<u8> {
    let file = std::fs::File::open(kept_path(format, name)).unwrap();
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(file).read_to_end(&mut bytes).unwrap();
    bytes
}

impl Kept {
    fn file(format: u32) -> Self {
        let world = World::on_file();
        world.write(".continuum/continuum.redb", unzipped(format, "continuum.redb.gz"));
        Self::around(world, format, "redb")
    }

    fn database(format: u32) -> Self {
        let database = Database::new();
        let dump = String::from_utf8(unzipped(format, "postgres.sql.gz")).unwrap();
        database.connect().batch_execute(&dump).unwrap();
        Self::around(World::with_ledger_in(Some(database)), format, "postgres")
    }

    fn around(world: World, format: u32, store: &'static str) -> Self {
        let copy = |from: &str, to: &str| {
            std::fs::create_dir_all(world.path(to)).unwrap();
            for file in std::fs::read_dir(kept_path(format, from)).unwrap().map(Result::unwrap) {
                std::fs::copy(file.path(), world.path(to).join(file.file_name())).unwrap();
            }
        };
        copy("home", ".continuum");
        if format > 1 {
            copy("project", ".");
            copy(&format!("{store}.archive"), ".continuum/archive");
        }
        let upstream = Upstream::start();
        let pin = format!("'api.example.com:80' = '{}'", upstream.url("").replace("http://", ""));
        world.configure(&(kept_text(format, "home/gateway.toml") + &pin));
        Self { world, upstream, format, store }
    }

    /// Checks that each command in the `views` folder, with `flags`, prints all that it printed then.
    /// A view is left out if its name begins with one of `except`.
    fn has_its_views(&self, flags: &str, except: &[&str]) {
        let folder = kept_path(self.format, &format!("{}.views", self.store));
        for path in std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()) {
            let command = path.file_stem().unwrap().to_str().unwrap().replace('_', " ");
            if except.iter().any(|start| command.starts_with(start)) {
                continue;
            }
            let mut then: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
            // A judge is not asked about old events, so the watcher's state changes with time.
            then.get_mut("watcher").map(|watcher| watcher.as_object_mut().unwrap().remove("state"));
            let now = self.world.run(&format!("{command} --json {flags}")).exits(0).json();
            assert_within(&then, &now, &command);
        }
    }
}

/// Checks that `now` has all that `then` had. An object may have gained keys.
fn assert_within(then: &Value, now: &Value, place: &str) {
    match (then, now) {
        (Value::Object(then), Value::Object(now)) => {
            for (name, value) in then {
                let place = format!("{place}.{name}");
                assert_within(
                    value,
                    now.get(name).unwrap_or_else(|| panic!("{place} is gone")),
                    &place,
                );
            }
        }
        (Value::Array(then), Value::Array(now)) if then.len() == now.len() => {
            then.iter().zip(now).for_each(|(then, now)| assert_within(then, now, place));
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}
