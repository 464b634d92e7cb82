//! Checks, for `continuum doctor`, which of the installed language runtimes and libraries would
//! bypass a proxy that is set only through environment variables.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncReadExt;

use crate::model::mistake::Mistake;

const MAX_WAIT: Duration = Duration::from_secs(10);
const MAX_OUTPUT_BYTES: u64 = 4096;
const ISOLATE_ADVICE: &str = "run the agent with `continuum exec --isolate`";
/// A Python program that prints which of the packages are installed. It imports none of them, and
/// does not look in the working directory, because an agent may have written code there.
const LIST_PYTHON_PACKAGES: &str = "import sys; del sys.path[0]; from importlib.util import find_spec; \
                                    print(*filter(find_spec, ['aiohttp', 'stripe']))";

/// The result of checking one runtime or library.
pub struct RuntimeCheck {
    pub name: &'static str,
    /// A note that says why the runtime will use the gateway, or else the problem and its fix.
    pub finding: Result<String, Mistake>,
}

impl RuntimeCheck {
    fn with_problem(name: &'static str, cause: &str, fix: &str) -> Self {
        Self { name, finding: Err(Mistake::new(cause, fix)) }
    }
}

/// Checks each runtime that is on `PATH`.
pub async fn check_installed() -> Vec<RuntimeCheck> {
    let (node_version, python_packages, java, go) = tokio::join!(
        output_of("node", &["--version"]),
        output_of("python3", &["-c", LIST_PYTHON_PACKAGES]),
        output_of("java", &["-version"]),
        output_of("go", &["help"]),
    );
    let python_packages = python_packages.unwrap_or_default();
    let has_package = |name| python_packages.split_whitespace().any(|package| package == name);

    let mut runtimes = Vec::new();
    if let Some(version) = node_version {
        runtimes.push(check_node(version.trim()));
    }
    if has_package("aiohttp") {
        let fix = format!("pass trust_env=True to ClientSession, or {ISOLATE_ADVICE}");
        runtimes.push(RuntimeCheck::with_problem(
            "aiohttp",
            "it ignores the proxy by default",
            &fix,
        ));
    }
    if has_package("stripe") {
        let cause = "its Python SDK takes no CA from the environment";
        let fix = "set stripe.ca_bundle_path = os.environ[\"SSL_CERT_FILE\"]";
        runtimes.push(RuntimeCheck::with_problem("stripe", cause, fix));
    }
    if java.is_some() {
        let cause = "it reads only JAVA_TOOL_OPTIONS, which is set for it, but sends no token, and some of its HTTP libraries ignore that too";
        runtimes.push(RuntimeCheck::with_problem("java", cause, ISOLATE_ADVICE));
    }
    if go.is_some() {
        let cause = "its programs skip the proxy for localhost";
        runtimes.push(RuntimeCheck::with_problem("go", cause, ISOLATE_ADVICE));
    }
    runtimes
}

fn check_node(version: &str) -> RuntimeCheck {
    if node_obeys_proxy_variables(version) {
        let note = format!("{version} obeys NODE_USE_ENV_PROXY, which is set for it");
        return RuntimeCheck { name: "node", finding: Ok(note) };
    }
    let cause = format!("{version} ignores the proxy in fetch or http.request");
    let fix = format!("use Node 22.21, 24.5 or later, or {ISOLATE_ADVICE}");
    RuntimeCheck::with_problem("node", &cause, &fix)
}

/// Node's `fetch` has obeyed the variables since 24.0, and `http.request` since 24.5. Both changes
/// were backported to 22.21.
fn node_obeys_proxy_variables(version: &str) -> bool {
    let mut numbers = version.trim_start_matches('v').split('.').map(str::parse::<u32>);
    let (Some(Ok(major)), Some(Ok(minor))) = (numbers.next(), numbers.next()) else { return false };
    matches!((major, minor), (22, 21..) | (24, 5..) | (25.., _))
}

/// Runs a program and returns its stdout. Returns `None` if it is missing or takes too long.
async fn output_of(program: &str, args: &[&str]) -> Option<String> {
    let mut command = tokio::process::Command::new(program);
    command.args(args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.kill_on_drop(true).spawn().ok()?;
    let mut stdout = child.stdout.take()?.take(MAX_OUTPUT_BYTES);
    let mut output = String::new();
    tokio::time::timeout(MAX_WAIT, stdout.read_to_string(&mut output)).await.ok()?.ok()?;
    Some(output)
}
