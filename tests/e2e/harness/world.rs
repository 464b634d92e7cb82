//! A scratch project directory, and the real binary run in it.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rustix::process::{Pid, WaitOptions, waitpid};
use serde_json::Value;

use super::database::shared_server;
use super::signals::stop_children_ignoring_signals;
use super::{Call, Connection, Database, Message, TestCa, wait_until};

/// Its ledger is in PostgreSQL if `CONTINUUM_TEST_POSTGRES` is set.
pub struct World {
    directory: tempfile::TempDir,
    pub postgres: Option<Database>,
    /// The program that [`Self::command`] runs.
    pub binary: PathBuf,
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(
            self.stdout.contains(words) || self.stderr.contains(words),
            "no {words:?} in: {}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("not JSON: {}{}", self.stdout, self.stderr))
    }
}

impl World {
    pub fn empty() -> Self {
        Self::with_ledger_in(shared_server().map(|_| Database::new()))
    }

    /// For a test of the ledger's file, whichever backend the others run on.
    pub fn on_file() -> Self {
        Self::with_ledger_in(None)
    }

    pub fn with_ledger_in(postgres: Option<Database>) -> Self {
        let binary = env!("CARGO_BIN_EXE_continuum").into();
        let world = Self { directory: tempfile::tempdir().unwrap(), postgres, binary };
        std::fs::create_dir(world.path(".continuum")).unwrap();
        world
    }

    pub fn new(config: &str) -> Self {
        let world = Self::empty();
        world.configure(config);
        world
    }

    pub fn running(config: &str) -> (Self, Gateway) {
        let world = Self::new(config);
        let gateway = world.gateway("");
        (world, gateway)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Writes `gateway.json` if it looks like JSON, else `gateway.toml`.
    pub fn configure(&self, config: &str) {
        self.write(
            if config.starts_with('{') {
                ".continuum/gateway.json"
            } else {
                ".continuum/gateway.toml"
            },
            config,
        );
    }

    /// A program with nothing in its environment but a `PATH` that has `continuum` on it.
    pub fn program(&self, name: &str) -> Command {
        stop_children_ignoring_signals();
        let binary = PathBuf::from(env!("CARGO_BIN_EXE_continuum"));
        let path =
            format!("{}:{}", binary.parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(name);
        command
            .current_dir(self.directory.path())
            .env_clear()
            .env("PATH", path)
            .stdin(Stdio::null());
        command.envs(self.postgres.iter().map(|database| ("CONTINUUM_DB", database.url())));
        command
    }

    pub fn command(&self, args: &str) -> Command {
        let mut command = self.program(self.binary.to_str().unwrap());
        command.args(args.split_whitespace());
        command
    }

    /// Runs `continuum` with `args`, split at spaces.
    pub fn run(&self, args: &str) -> Ran {
        Ran::of(&mut self.command(args))
    }

    pub fn shell(&self, script: &str) -> Ran {
        Ran::of(self.program("sh").args(["-ec", script]))
    }

    /// Starts a script that prints its port, and gives its address.
    pub fn python_server(&self, script: &str, name: &str) -> (Process, String) {
        let mut server = Process(
            self.program("python3").args([script, name]).stdout(Stdio::piped()).spawn().unwrap(),
        );
        let port = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        (server, format!("127.0.0.1:{port}"))
    }

    pub fn start_runs(&self, names: &[&str]) {
        for name in names {
            self.run(&format!("start {name} --goal test")).exits(0);
        }
    }

    pub fn actions(&self) -> Vec<Value> {
        self.run("actions --json").json()["actions"].as_array().unwrap().clone()
    }

    /// The first action with this key.
    #[track_caller]
    pub fn action(&self, key: &str) -> Value {
        self.actions()
            .into_iter()
            .find(|action| action["key"] == key)
            .unwrap_or_else(|| panic!("no action has the key {key}"))
    }

    pub fn resolve(&self, key: &str, flags: &str) -> Ran {
        self.run(&format!("resolve {} {flags}", self.action(key)["action_id"].as_str().unwrap()))
    }

    pub fn wait_for_events(&self, kind: &str, count: u64) {
        let counted = || {
            self.events(kind).iter().map(|it| it["payload"]["count"].as_u64().unwrap()).sum::<u64>()
        };
        wait_until(&format!("the log has {count} of {kind}"), || counted() >= count);
    }

    /// All that the store holds, as text.
    pub fn stored(&self) -> String {
        let file = || std::fs::read(self.path(".continuum/continuum.redb")).unwrap();
        String::from_utf8_lossy(&self.postgres.as_ref().map_or_else(file, Database::contents))
            .into()
    }

    pub fn store_holds(&self, text: &str) -> bool {
        self.stored().contains(text)
    }

    pub fn events(&self, kind: &str) -> Vec<Value> {
        self.run("events --json").json()["events"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| event["type"] == kind)
            .cloned()
            .collect()
    }

    /// Keeps every commit waiting, until the result is dropped.
    pub fn lock_store(&self) -> Box<dyn std::any::Any> {
        let Some(database) = &self.postgres else {
            let file = self.file();
            return Box::new((file.begin_write().unwrap(), file));
        };
        let mut client = database.connect();
        client
            .execute("SELECT pg_advisory_lock($1)", &[&i64::from_be_bytes(*b"continuu")])
            .unwrap();
        Box::new(client)
    }

    /// Kills a gateway with `kill -9`, and waits until the ledger can tell.
    pub fn kill(&self, gateway: Gateway) {
        let listed = format!(
            "SELECT 1 FROM continuum.live_gateways WHERE listens_at = '{}'",
            gateway.address
        );
        drop(gateway);
        if let Some(database) = &self.postgres {
            wait_until("the gateway is known to be dead", || database.ask(&listed).is_empty());
        }
    }

    pub fn wait_until_no_gateway_lives(&self) {
        let none = |it: &Database| it.ask("TABLE continuum.live_gateways").is_empty();
        wait_until("every gateway is known to be dead", || self.postgres.iter().all(none));
    }

    /// The ledger's file, for tests that tamper with it.
    pub fn file(&self) -> redb::Database {
        redb::Builder::new()
            .set_concurrency_mode(redb::ConcurrencyMode::MultiWriter)
            .open(self.path(".continuum/continuum.redb"))
            .unwrap()
    }

    /// A gateway with presets and `more`, which finds each of the hosts at its address in `pins`.
    pub fn with_presets(
        &self,
        names: &str,
        ca: &TestCa,
        pins: &[(&str, &str)],
        more: &str,
    ) -> Gateway {
        self.pin_presets(names, ca, pins, more);
        self.gateway("")
    }

    /// Writes the config of [`Self::with_presets`].
    pub fn pin_presets(&self, names: &str, ca: &TestCa, pins: &[(&str, &str)], more: &str) {
        self.run(&format!("init --preset {names}")).exits(0);
        self.write(".continuum/roots.pem", ca.pem());
        let pins: String =
            pins.iter().map(|(host, address)| format!("'{host}:443' = '{address}'\n")).collect();
        self.configure(&format!(
            "upstream_ca = 'roots.pem'\n{}\n{more}\n[connect_to]\n{pins}",
            self.read(".continuum/gateway.toml")
        ));
    }

    pub fn gateway(&self, args: &str) -> Gateway {
        Gateway::start(&mut self.command(&format!("gateway --port 0 {args}")))
    }

    /// Starts a gateway for [`Gateway::suspend`], in a process group of its own as a shell would.
    pub fn gateway_as_job(&self) -> Gateway {
        Gateway::start(self.command("gateway --port 0").process_group(0))
    }
}

/// A process that ends with the test.
pub struct Process(pub Child);

impl Process {
    pub fn signal(&self, name: &str) {
        Ran::of(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.0.id())])).exits(0);
    }

    /// Reads its piped stderr up to a line with `words`.
    pub fn wait_for_stderr(&mut self, words: &str) {
        let mut lines = BufReader::with_capacity(1, self.0.stderr.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains(words)), "it never said {words:?}");
    }

    /// Waits for it, and gives what is left in its pipes.
    pub fn finish(&mut self) -> Ran {
        let stdout = std::io::read_to_string(self.0.stdout.take().unwrap()).unwrap();
        let stderr = std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap();
        Ran { code: self.0.wait().unwrap().code().unwrap(), stdout, stderr }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

/// Dropping it is `kill -9`.
pub struct Gateway {
    pub address: SocketAddr,
    process: Process,
    log: Arc<Mutex<String>>,
    reader: JoinHandle<()>,
}

impl Gateway {
    pub fn start(command: &mut Command) -> Self {
        Self::try_start(command).unwrap_or_else(|log| panic!("the gateway did not start: {log}"))
    }

    /// The error is all that it logged before it ended.
    pub fn try_start(command: &mut Command) -> Result<Self, String> {
        let mut process = Process(command.stderr(Stdio::piped()).spawn().unwrap());
        let mut lines =
            BufReader::new(process.0.stderr.take().unwrap()).lines().map_while(Result::ok);
        let log = Arc::new(Mutex::new(String::new()));
        let written = log.clone();
        let keep = move |line: &str| written.lock().unwrap().push_str(&format!("{line}\n"));
        let address = lines
            .by_ref()
            .inspect(|line| keep(line))
            .find_map(|line| line.strip_prefix("listening on ")?.parse().ok());
        let address = address.ok_or_else(|| log.lock().unwrap().clone())?;
        Ok(Self {
            address,
            process,
            log,
            reader: std::thread::spawn(move || lines.for_each(|line| keep(&line))),
        })
    }

    pub fn connect(&self) -> Connection {
        Connection::to(self.address)
    }

    pub fn send(&self, call: &Call) -> Message {
        self.connect().send(call)
    }

    /// Sends a request without waiting for its answer.
    pub fn begin(&self, call: &Call) -> Connection {
        let mut connection = self.connect();
        connection.write(call.bytes());
        connection
    }

    pub fn tunnel(&self, target: &str) -> Connection {
        let mut connection = self.begin(&Call::new("CONNECT", target));
        assert_eq!(connection.read_head().start_line, "HTTP/1.1 200 OK");
        connection
    }

    pub fn wait_for_log(&self, words: &str) {
        wait_until(&format!("the log says {words:?}"), || self.log.lock().unwrap().contains(words));
    }

    /// Writes a file, and waits until the gateway has taken it or said why not.
    pub fn reloads(&self, change: impl FnOnce()) {
        let reloads = || self.log.lock().unwrap().matches("reloaded").count();
        let before = reloads();
        change();
        wait_until("the gateway has read its config again", || reloads() > before);
    }

    /// The rest of the first line of its log that begins with `start`.
    pub fn logged(&self, start: &str) -> Option<String> {
        self.log.lock().unwrap().lines().find_map(|line| line.strip_prefix(start)).map(Into::into)
    }

    /// Where `--admin` listens.
    pub fn admin_address(&self) -> SocketAddr {
        self.logged("admin on ").unwrap().parse().unwrap()
    }

    pub fn admin(&self, path: &str) -> Message {
        Connection::to(self.admin_address()).send(&Call::get(path))
    }

    /// The value of one series, named without its prefix.
    pub fn metric(&self, series: &str) -> Option<u64> {
        let prefix = format!("continuum_{series} ");
        self.admin("/metrics")
            .text()
            .lines()
            .find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
    }

    pub fn id(&self) -> u32 {
        self.process.0.id()
    }

    pub fn signal(&self, name: &str) {
        self.process.signal(name);
    }

    /// Presses Ctrl-Z, and waits until the gateway has stopped. Unlike SIGSTOP, this never stops it
    /// in the middle of a commit, with the ledger's lock.
    pub fn suspend(&self) {
        self.signal("TSTP");
        let id = Pid::from_child(&self.process.0);
        wait_until("the gateway is suspended", || {
            let change = waitpid(Some(id), WaitOptions::UNTRACED | WaitOptions::NOHANG).unwrap();
            change.is_some_and(|(_, status)| status.stopped())
        });
    }

    /// Waits for it to stop cleanly, and gives all that it logged.
    pub fn finish(mut self) -> String {
        assert!(self.process.0.wait().unwrap().success());
        self.reader.join().unwrap();
        self.log.lock().unwrap().clone()
    }

    pub fn stop(self) -> String {
        self.signal("TERM");
        self.finish()
    }
}
