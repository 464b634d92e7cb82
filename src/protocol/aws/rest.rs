//! Names the operations of Lambda and of SES's second API, which go by method and path. Rules match
//! the operations that are not listed here by their `path`.

use std::sync::LazyLock;

use http::Method;

use crate::protocol::path::{PathPattern, PathReading, RequestPath};

const LAMBDA: [(&str, &str); 17] = [
    ("GET /2015-03-31/functions", "ListFunctions"),
    ("POST /2015-03-31/functions", "CreateFunction"),
    ("GET /2015-03-31/functions/{f}", "GetFunction"),
    ("DELETE /2015-03-31/functions/{f}", "DeleteFunction"),
    ("GET /2015-03-31/functions/{f}/aliases", "ListAliases"),
    ("GET /2015-03-31/functions/{f}/aliases/{a}", "GetAlias"),
    ("PUT /2015-03-31/functions/{f}/aliases/{a}", "UpdateAlias"),
    ("PUT /2015-03-31/functions/{f}/code", "UpdateFunctionCode"),
    ("GET /2015-03-31/functions/{f}/configuration", "GetFunctionConfiguration"),
    ("PUT /2015-03-31/functions/{f}/configuration", "UpdateFunctionConfiguration"),
    ("POST /2015-03-31/functions/{f}/invocations", "Invoke"),
    ("GET /2015-03-31/functions/{f}/policy", "GetPolicy"),
    ("GET /2015-03-31/functions/{f}/versions", "ListVersionsByFunction"),
    ("POST /2015-03-31/functions/{f}/versions", "PublishVersion"),
    ("GET /2015-03-31/event-source-mappings", "ListEventSourceMappings"),
    ("GET /2016-08-19/account-settings", "GetAccountSettings"),
    ("GET /2017-03-31/tags/{r}", "ListTags"),
];

const SES: [(&str, &str); 7] = [
    ("GET /v2/email/account", "GetAccount"),
    ("GET /v2/email/identities", "ListEmailIdentities"),
    ("GET /v2/email/identities/{i}", "GetEmailIdentity"),
    ("GET /v2/email/templates", "ListEmailTemplates"),
    ("GET /v2/email/templates/{t}", "GetEmailTemplate"),
    ("POST /v2/email/outbound-emails", "SendEmail"),
    ("POST /v2/email/outbound-bulk-emails", "SendBulkEmail"),
];

struct RestOperation {
    service: &'static str,
    method: &'static str,
    path: PathPattern,
    name: &'static str,
}

static OPERATIONS: LazyLock<Vec<RestOperation>> = LazyLock::new(|| {
    let rows = LAMBDA.iter().map(|row| ("lambda", row)).chain(SES.iter().map(|row| ("ses", row)));
    rows.filter_map(|(service, (request, name))| {
        let (method, path) = request.split_once(' ')?;
        Some(RestOperation { service, method, path: PathPattern::parse(path, false).ok()?, name })
    })
    .collect()
});

pub fn operation(service: &str, method: &Method, path: &RequestPath) -> Option<&'static str> {
    let found = OPERATIONS.iter().find(|known| {
        known.service == service
            && *method == *known.method
            && PathReading::ALL.into_iter().all(|reading| known.path.matches(path, reading))
    });
    found.map(|known| known.name)
}
