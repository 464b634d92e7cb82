//! PostgreSQL: a database for each test on the server that `CONTINUUM_TEST_POSTGRES` names, and
//! servers of their own for tests that stop or reconfigure one.

use std::io::Read;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use postgres::{Client, NoTls, SimpleQueryMessage};

use super::{Process, wait_until};

/// As in `postgres://postgres@127.0.0.1:5432`.
pub fn shared_server() -> Option<String> {
    std::env::var("CONTINUUM_TEST_POSTGRES").ok()
}

/// It is dropped with this.
pub struct Database {
    server: String,
    pub name: String,
}

impl Database {
    pub fn new() -> Self {
        Self::on(
            shared_server()
                .expect("set CONTINUUM_TEST_POSTGRES; see docs/internals/development.md"),
        )
    }

    fn on(server: String) -> Self {
        let name = format!("test_{:016x}", fastrand::u64(..));
        let mut client = Client::connect(&format!("{server}/postgres"), NoTls).unwrap();
        client.batch_execute(&format!("CREATE DATABASE {name}")).unwrap();
        Self { server, name }
    }

    pub fn url(&self) -> String {
        format!("{}/{}", self.server, self.name)
    }

    pub fn address(&self) -> SocketAddr {
        self.server.rsplit('@').next().unwrap().parse().unwrap()
    }

    pub fn connect(&self) -> Client {
        Client::connect(&self.url(), NoTls).unwrap()
    }

    /// Each row's values, joined by spaces.
    #[track_caller]
    pub fn ask(&self, sql: &str) -> Vec<String> {
        let row = |message: SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => Some(
                Vec::from_iter((0..row.len()).map(|at| row.get(at).unwrap_or("null"))).join(" "),
            ),
            _ => None,
        };
        self.connect().simple_query(sql).unwrap().into_iter().filter_map(row).collect()
    }

    /// Every row of every table, with its values as they are stored.
    pub fn contents(&self) -> Vec<u8> {
        let (mut client, mut bytes) = (self.connect(), Vec::new());
        for table in self.ask("SELECT tablename FROM pg_tables WHERE schemaname = 'continuum'") {
            let copy = format!("COPY continuum.{table} TO STDOUT (FORMAT binary)");
            client.copy_out(&copy).unwrap().read_to_end(&mut bytes).unwrap();
        }
        assert!(!bytes.is_empty());
        bytes
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Ok(mut client) = Client::connect(&format!("{}/postgres", self.server), NoTls) {
            drop(client.batch_execute(&format!("DROP DATABASE {} (FORCE)", self.name)));
        }
    }
}

pub struct Server {
    process: Option<Process>,
    port: u16,
    directory: tempfile::TempDir,
}

impl Server {
    pub fn start() -> Self {
        // Below the ports that the system hands out, so that it is still free after a restart.
        let mut ports = std::iter::repeat_with(|| fastrand::u16(15_000..30_000));
        let port = ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap();
        let mut server = Self { process: None, port, directory: tempfile::tempdir().unwrap() };
        server.resume("");
        server
    }

    pub fn database(&self) -> Database {
        Database::on(self.url())
    }

    /// A file in its data directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Starts it again, with `flags`.
    pub fn resume(&mut self, flags: &str) {
        let mut command =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/serve-postgres"));
        command
            .arg(self.directory.path())
            .arg(self.port.to_string())
            .args(flags.split_whitespace());
        let mut process =
            Process(command.stdin(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        wait_until("PostgreSQL answers", || {
            assert!(process.0.try_wait().unwrap().is_none(), "{command:?} failed");
            Client::connect(&format!("{}/postgres", self.url()), NoTls).is_ok()
        });
        self.process = Some(process);
    }

    /// Stops it with nothing more written, so that it has to recover when it starts.
    pub fn crash(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.signal("QUIT");
            process.0.wait().unwrap();
        }
    }

    fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}", self.port)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.crash();
    }
}
