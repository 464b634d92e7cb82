//! A push in git's smart HTTP protocol, which is a POST to `git-receive-pack`.
//!
//! The request starts with a list of commands, one for each ref, and the pack follows. This file
//! reads the commands and never the pack. `report` has the server's answer.

mod packet;
pub mod report;

use super::body::document::Document;
use super::body::field::FieldPath;
use super::body::json::Json;
use super::path::{PathReading, RequestPath};
use crate::model::refusal::{Code, Refusal};
use packet::{Packet, PacketError};

/// The most that the commands of one push may take. That is about 30,000 refs.
pub const MAX_COMMAND_BYTES: usize = 4 * 1024 * 1024;
const SERVICE: &[u8] = b"git-receive-pack";

/// What a push asks the server to do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Push {
    pub updates: Vec<RefUpdate>,
    /// The values of `git push --push-option`.
    pub options: Vec<String>,
    /// Whether the client has asked for the answer in bands, which keep messages from the report.
    has_side_band: bool,
    wants_report: bool,
}

/// A command to move one ref from the object `old` to the object `new`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefUpdate {
    pub name: String,
    pub old: String,
    pub new: String,
}

impl RefUpdate {
    pub fn is_deletion(&self) -> bool {
        self.new.bytes().all(|digit| digit == b'0')
    }

    fn parse(command: &str) -> Option<Self> {
        let is_id = |id: &&str| {
            matches!(id.len(), 40 | 64) && id.bytes().all(|digit| digit.is_ascii_hexdigit())
        };
        let mut words = command.splitn(3, ' ');
        Some(Self {
            old: words.next().filter(is_id)?.to_ascii_lowercase(),
            new: words.next().filter(is_id)?.to_ascii_lowercase(),
            name: words.next().filter(|name| is_ref_name(name))?.into(),
        })
    }
}

/// Whether git would accept the name, which rules out every other spelling of the same ref.
fn is_ref_name(name: &str) -> bool {
    let is_forbidden = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
    name.starts_with("refs/")
        && !name.contains(is_forbidden)
        && !name.contains("..")
        && name.split('/').all(|part| !part.is_empty() && !part.starts_with('.'))
}

/// Whether a server could take the path for that of a push.
pub fn is_push_path(path: &RequestPath) -> bool {
    PathReading::ALL.into_iter().any(|reading| {
        path.segments(reading).last().is_some_and(|last| last.eq_ignore_ascii_case(SERVICE))
    })
}

/// Reads the start of a push as it arrives.
#[derive(Default)]
pub struct PushReader {
    push: Push,
    /// How many bytes of the body have been read.
    offset: usize,
    has_options: bool,
    is_past_commands: bool,
}

impl PushReader {
    /// Goes on reading `body`, which is all that has arrived so far. Returns the push once its
    /// commands are complete.
    pub fn read(&mut self, body: &[u8], is_complete: bool) -> Result<Option<Push>, Refusal> {
        loop {
            let mut rest = body.get(self.offset..).unwrap_or_default();
            let packet = match packet::read(&mut rest) {
                Ok(packet) => packet,
                Err(PacketError::Partial) if !is_complete => return Ok(None),
                Err(_) => return Err(malformed("its commands are cut off, or are not git's")),
            };
            self.offset = body.len() - rest.len();
            if self.offset > MAX_COMMAND_BYTES {
                let reason = format!("the push's commands exceed {MAX_COMMAND_BYTES} bytes");
                return Err(Refusal::new(Code::TooLarge, reason, "Push fewer refs at a time."));
            }
            match packet {
                Packet::Data(line) => self.read_line(line)?,
                Packet::Flush if self.has_options && !self.is_past_commands => {
                    self.is_past_commands = true;
                }
                Packet::Flush if !self.push.updates.is_empty() => {
                    return Ok(Some(std::mem::take(&mut self.push)));
                }
                // A push with no commands passes with no claim, so nothing may be hidden behind it.
                Packet::Flush if !rest.is_empty() => return Err(malformed("it has no commands")),
                Packet::Flush if is_complete => return Ok(Some(Push::default())),
                Packet::Flush => {
                    self.offset -= packet::FLUSH.len();
                    return Ok(None);
                }
            }
        }
    }

    fn read_line(&mut self, line: &[u8]) -> Result<(), Refusal> {
        let line = str::from_utf8(line).map_err(|_| malformed("a command is not UTF-8"))?;
        let line = line.strip_suffix('\n').unwrap_or(line);
        if self.is_past_commands {
            self.push.options.push(line.into());
            return Ok(());
        }
        if line.starts_with("shallow ") {
            return Ok(());
        }
        let (command, capabilities) = line.split_once('\0').unwrap_or((line, ""));
        if command == "push-cert" {
            return Err(Refusal::bad_request(
                "the gateway cannot read a signed push",
                "Nothing was sent. Push with --no-signed; the commits may still be signed.",
            ));
        }
        for capability in capabilities.split_ascii_whitespace() {
            self.push.has_side_band |= capability == "side-band-64k";
            self.push.wants_report |= matches!(capability, "report-status" | "report-status-v2");
            self.has_options |= capability == "push-options";
        }
        let update = RefUpdate::parse(command);
        self.push.updates.push(update.ok_or_else(|| malformed("a command names no valid ref"))?);
        Ok(())
    }
}

fn malformed(why: &str) -> Refusal {
    Refusal::bad_request(
        format!("this is not a push that the gateway can read: {why}"),
        "Nothing was sent. Push with git's smart HTTP protocol.",
    )
}

impl Push {
    /// Reads a push whose whole body is at hand.
    pub fn parse(body: &[u8]) -> Result<Self, Refusal> {
        PushReader::default().read(body, true)?.ok_or_else(|| malformed("it is cut off"))
    }

    /// Whether one of [`Self::fields`] holds the values of more than one ref.
    pub fn lists_several(&self, field: &FieldPath) -> bool {
        self.updates.len() > 1 && matches!(field.as_str(), "ref" | "old" | "new")
    }

    /// Returns the fields `ref`, `old`, `new` and `options`. If the push has several refs, each
    /// field lists their values with spaces between.
    pub fn fields(&self) -> Document {
        let mut updates: Vec<_> = self.updates.iter().collect();
        updates.sort_by_key(|update| &update.name);
        let joined = |value: fn(&RefUpdate) -> &str| {
            let values: Vec<_> = updates.iter().map(|update| value(update)).collect();
            Json::Text(values.join(" ").into())
        };
        let options = self.options.iter().map(|option| Json::Text(option.as_str().into()));
        Document::Json(Json::Object(vec![
            ("new".into(), joined(|update| &update.new)),
            ("old".into(), joined(|update| &update.old)),
            ("options".into(), Json::List(options.collect())),
            ("ref".into(), joined(|update| &update.name)),
        ]))
    }
}
