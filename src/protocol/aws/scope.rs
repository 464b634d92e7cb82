//! Finds the service and the region that a request is for.
//!
//! A client states both in its signature. On AWS's own domains the host decides instead, or an agent
//! could pass off a request to anyone's API Gateway as a harmless read of a queue.

use http::{HeaderMap, header};

use crate::protocol::host::Host;

const DOMAINS: [&str; 3] = [".amazonaws.com", ".amazonaws.com.cn", ".api.aws"];
/// The region for which the services that have none are signed.
const GLOBAL_REGION: &str = "us-east-1";

/// What a client's `Authorization` says: `AWS4-HMAC-SHA256 Credential=KEY/DATE/REGION/SERVICE/...`.
pub struct ClientScope<'a> {
    pub access_key_id: &'a str,
    pub region: &'a str,
    pub service: &'a str,
}

impl<'a> ClientScope<'a> {
    pub fn of(headers: &'a HeaderMap) -> Option<Self> {
        let authorization = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
        let credential =
            authorization.strip_prefix("AWS4-HMAC-SHA256")?.split_once("Credential=")?.1;
        let mut parts = credential.split('/');
        let access_key_id = parts.next()?;
        let region = parts.nth(1).filter(|region| is_scope_word(region))?;
        let service = parts.next().filter(|service| is_scope_word(service))?;
        Some(Self { access_key_id, region, service })
    }
}

/// Whether text could be the name of a region or of a service.
pub fn is_scope_word(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=64).contains(&text.len()) && text.bytes().all(is_plain)
}

/// A host under one of AWS's domains that is a service's own endpoint.
#[derive(Debug, PartialEq, Eq)]
pub struct ServiceHost<'a> {
    pub service: &'a str,
    pub region: &'a str,
    /// Whether the host starts with the name of an S3 bucket.
    pub names_bucket: bool,
}

fn under_aws_domain(host: &Host) -> Option<&str> {
    let Host::Name(name) = host else { return None };
    DOMAINS.iter().find_map(|domain| name.strip_suffix(domain))
}

pub fn is_aws_host(host: &Host) -> bool {
    under_aws_domain(host).is_some()
}

/// Whether a label is like `eu-west-1` or `us-gov-east-1`.
fn is_region(label: &str) -> bool {
    let words: Vec<_> = label.split('-').collect();
    matches!(words[..], [area, _, .., number]
        if matches!(area.len(), 2 | 4) && area != "s3" && number.parse::<u8>().is_ok())
}

impl<'a> ServiceHost<'a> {
    pub fn of(host: &'a Host) -> Option<Self> {
        let mut labels: Vec<_> = under_aws_domain(host)?.split('.').collect();
        let mut region = labels.pop_if(|label| is_region(label));
        labels.pop_if(|label| *label == "dualstack");
        let last = labels.pop()?;
        let last = last.strip_suffix("-fips").unwrap_or(last);
        let service = match (labels.as_slice(), last.strip_prefix("s3-").unwrap_or(last)) {
            (_, "s3" | "accelerate" | "accesspoint" | "external-1") => "s3",
            (_, old) if old != last && is_region(old) => {
                region = Some(old);
                "s3"
            }
            ([], "email") => "ses",
            ([], "queue") => "sqs",
            ([old], "queue") if is_region(old) => {
                region = Some(old);
                "sqs"
            }
            ([_account], "ddb") => "dynamodb",
            ([], _) | (["api"], "ecr") => last,
            _ => return None,
        };
        let names_bucket = service == "s3" && !labels.is_empty();
        Some(Self { service, region: region.unwrap_or(GLOBAL_REGION), names_bucket })
    }
}

/// Returns the service whose operations the request could name.
pub fn service(host: &Host, headers: &HeaderMap) -> Option<String> {
    let service = match under_aws_domain(host) {
        Some(_) => ServiceHost::of(host)?.service,
        None => ClientScope::of(headers)?.service,
    };
    Some(service.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_services_own_endpoint_names_a_service() {
        for (name, expected) in [
            ("sqs.eu-west-1", Some(("sqs", "eu-west-1", false))),
            ("sqs-fips.us-gov-east-1", Some(("sqs", "us-gov-east-1", false))),
            ("eu-west-1.queue", Some(("sqs", "eu-west-1", false))),
            ("email.us-east-2", Some(("ses", "us-east-2", false))),
            ("123456789012.ddb.us-east-2", Some(("dynamodb", "us-east-2", false))),
            ("sts", Some(("sts", "us-east-1", false))),
            ("s3.dualstack.eu-west-1", Some(("s3", "eu-west-1", false))),
            ("a.b.s3.eu-west-1", Some(("s3", "eu-west-1", true))),
            ("b.s3-eu-west-1", Some(("s3", "eu-west-1", true))),
            ("sqs.eu-west-1.s3", Some(("s3", "us-east-1", true))),
            ("b.s3-external-1", Some(("s3", "us-east-1", true))),
            ("api.ecr.eu-west-1", Some(("ecr", "eu-west-1", false))),
            ("sqs.execute-api.eu-west-1", None),
            ("s3.eu-west-1.elb", None),
            ("b.s3-website-eu-west-1", None),
            ("ec2-1-2-3-4.compute-1", None),
        ] {
            let host = Host::parse(&format!("{name}.amazonaws.com")).unwrap();
            let found =
                ServiceHost::of(&host).map(|own| (own.service, own.region, own.names_bucket));
            assert_eq!(found, expected, "{name}");
        }
    }
}
