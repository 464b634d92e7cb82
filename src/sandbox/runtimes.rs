//! Which of the installed runtimes would go around a proxy that only variables name.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncReadExt;

use crate::model::mistake::Mistake;

const MAX_WAIT: Duration = Duration::from_secs(10);
const MAX_OUTPUT_BYTES: u64 = 4096;
const ISOLATE: &str = "run the agent with `continuum exec --isolate`";
/// It finds packages without importing them, and not in the working directory, which an agent may write.
const PYTHON_PACKAGES: &str = "import sys; del sys.path[0]; from importlib.util import find_spec; \
                               print(*filter(find_spec, ['aiohttp', 'stripe']))";

pub struct Runtime {
    pub name: &'static str,
    /// How it stands, or what is wrong.
    pub finding: Result<String, Mistake>,
}

/// Those that are on `PATH`.
pub async fn installed() -> Vec<Runtime> {
    let (node, python, java, go) = tokio::join!(
        output_of("node", &["--version"]),
        output_of("python3", &["-c", PYTHON_PACKAGES]),
        output_of("java", &["-version"]),
        output_of("go", &["help"]),
    );
    let has =
        |package| python.as_ref().is_some_and(|it| it.split_whitespace().any(|it| it == package));
    let flaw = |cause: &str, fix: &str| Err(Mistake::new(cause, format!("{fix}{ISOLATE}")));
    let findings = [
        ("node", node.map(|version| match node_obeys(version.trim()) {
            true => Ok(format!("{} obeys NODE_USE_ENV_PROXY, which is set for it", version.trim())),
            false => flaw(&format!("{} ignores the proxy in fetch or http.request", version.trim()), "use Node 22.21, 24.5 or later, or "),
        })),
        ("aiohttp", has("aiohttp").then(|| flaw("it ignores the proxy by default", "pass trust_env=True to ClientSession, or "))),
        ("stripe", has("stripe").then(|| Err(Mistake::new(
            "its Python SDK takes no CA from the environment",
            "set stripe.ca_bundle_path = os.environ[\"SSL_CERT_FILE\"]",
        )))),
        ("java", java.map(|_| flaw("it reads only JAVA_TOOL_OPTIONS, which is set for it, but sends no token, and some of its HTTP libraries ignore that too", ""))),
        ("go", go.map(|_| flaw("its programs skip the proxy for localhost", ""))),
    ];
    findings
        .into_iter()
        .filter_map(|(name, finding)| Some(Runtime { name, finding: finding? }))
        .collect()
}

/// `fetch` has since 24.0, and `http.request` since 24.5. Both came to 22.21.
fn node_obeys(version: &str) -> bool {
    let mut numbers = version.trim_start_matches('v').split('.').map(|it| it.parse::<u32>().ok());
    let version = numbers.next().flatten().zip(numbers.next().flatten());
    matches!(version, Some((22, 21..) | (24, 5..) | (25.., _)))
}

async fn output_of(program: &str, args: &[&str]) -> Option<String> {
    let mut command = tokio::process::Command::new(program);
    command.args(args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let (mut child, mut output) = (command.kill_on_drop(true).spawn().ok()?, String::new());
    let mut stdout = child.stdout.take()?.take(MAX_OUTPUT_BYTES);
    tokio::time::timeout(MAX_WAIT, stdout.read_to_string(&mut output)).await.ok()?.ok()?;
    Some(output)
}
