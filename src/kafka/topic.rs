//! Where a topic is, how to reach it, and what its clients have to say.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};

use crate::settings::refuse;
use crate::sync::{Mutex, thread};
use crate::wait::{Backoff, Deadline};
use crate::{Error, Result};

/// Settings that the guarantees rest on, under all their names.
const RESERVED: &[&str] = &[
    "acks",
    "auto.commit.enable",
    "auto.offset.reset",
    "bootstrap.servers",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "group.protocol",
    "isolation.level",
    "metadata.broker.list",
    "partition.assignment.strategy",
    "request.required.acks",
    "transactional.id",
];

/// A topic in a cluster, with the settings of the clients that reach it.
///
/// No setting's value is ever printed, by an error or by `Debug`.
#[derive(Clone)]
#[must_use]
pub struct Topic {
    brokers: String,
    pub(super) name: String,
    settings: BTreeMap<String, String>,
    pub(super) timeout: Duration,
}

impl Topic {
    /// `brokers` is a comma-separated list of `host:port`.
    pub fn new(brokers: impl Into<String>, name: impl Into<String>) -> Self {
        let (brokers, name) = (brokers.into(), name.into());
        Self { brokers, name, settings: BTreeMap::new(), timeout: Duration::from_secs(15) }
    }

    /// Sets one of librdkafka's properties, such as `security.protocol`. One that it does not know,
    /// or that would break a guarantee, is refused. TLS and SCRAM need the `kafka-tls` feature.
    pub fn set(mut self, key: &str, value: &str) -> Result<Self> {
        if RESERVED.contains(&key.strip_prefix("topic.").unwrap_or(key)) {
            return Err(refuse(key, "delivery depends on it, so it is set for you: leave it out"));
        }
        match ClientConfig::new().set(key, value).create_native_config() {
            Ok(_) => self.settings.insert(key.to_owned(), value.to_owned()),
            Err(KafkaError::ClientConfig(_, reason, ..)) => {
                return Err(refuse(key, hide(&reason, value)));
            }
            Err(_) => return Err(refuse(key, "it must not hold a NUL")),
        };
        Ok(self)
    }

    /// How long a request may take before it counts as an outage: 15 seconds by default, and an
    /// hour at most.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(Duration::from_secs(3600)), ..self }
    }

    /// A client with `defaults`, then the user's settings, then `fixed`.
    pub(super) fn connect<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        context: C,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<T> {
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if !(1..250).contains(&self.name.len()) || !self.name.bytes().all(is_legal) {
            let name = &self.name;
            return Err(Error::invalid(format!(
                "{name:?} is no topic: use 1 to 249 of A-Z a-z 0-9 . _ -"
            )));
        }
        let own = self.settings.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("client.id", "file-channel");
        for (key, value) in defaults.iter().copied().chain(own).chain(fixed.iter().copied()) {
            config.set(key, value);
        }
        config.create_with_context(context).map_err(|error| {
            let reason =
                self.settings.values().fold(error.to_string(), |text, value| hide(&text, value));
            Error::invalid(format!("the Kafka settings do not work together: {reason}"))
        })
    }

    pub(super) fn consumer(&self, group: &str, fixed: &[(&str, &str)]) -> Result<Consumer> {
        let common = [
            ("group.id", group),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
        ];
        self.connect(
            Listener::default(),
            &[("fetch.wait.max.ms", "100")],
            &[&common, fixed].concat(),
        )
    }

    /// The topic's partitions. A topic that is just being created is waited for.
    pub(super) fn partitions<C: ClientContext>(
        &self,
        client: &Client<C>,
        heard: &Listener,
    ) -> Result<Vec<i32>> {
        self.retry("look up", heard, |timeout| {
            let metadata = client.fetch_metadata(Some(&self.name), timeout)?;
            let topic = metadata.topics().first();
            let ids: Vec<i32> =
                topic.iter().flat_map(|it| it.partitions()).map(|it| it.id()).collect();
            let code =
                topic.and_then(|it| it.error()).map_or(RDKafkaErrorCode::UnknownTopic, Into::into);
            if ids.is_empty() { Err(KafkaError::MetadataFetch(code)) } else { Ok(ids) }
        })
    }

    /// Repeats a request within the time-out, since leaders and coordinators take a while to load.
    pub(super) fn retry<T>(
        &self,
        action: &str,
        heard: &Listener,
        request: impl Fn(Duration) -> KafkaResult<T>,
    ) -> Result<T> {
        let mut deadline = Deadline::After(self.timeout);
        let mut backoff = Backoff::new(PAUSE, LONGEST_PAUSE);
        loop {
            match request(deadline.remaining().max(PAUSE)) {
                Err(error)
                    if error.rdkafka_error_code().is_some_and(is_transient)
                        && !deadline.remaining().is_zero() =>
                {
                    thread::sleep(backoff.next_pause().min(deadline.remaining()));
                }
                answer => return answer.map_err(|error| self.error(action, error, heard)),
            }
        }
    }

    /// Words a failure, with what the client last complained of, which usually says more.
    pub(super) fn error(&self, action: &str, error: KafkaError, heard: &Listener) -> Error {
        let (Self { name, brokers, .. }, complaint) = (self, heard.take_complaint());
        let reason = format!("cannot {action} the topic {name} at {brokers}: {error}{complaint}");
        Error::Kafka { reason, is_transient: error.rdkafka_error_code().is_none_or(is_transient) }
    }
}

const PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Anything may pass by itself, except a refusal of who we are.
fn is_transient(code: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode::*;
    !matches!(
        code,
        Authentication
            | SaslAuthenticationFailed
            | TopicAuthorizationFailed
            | GroupAuthorizationFailed
            | ClusterAuthorizationFailed
            | TransactionalIdAuthorizationFailed
            | InvalidTransactionTimeout
            | UnsupportedFeature
    )
}

/// Whether a consumer gets over this error by itself, with no record skipped.
pub(super) fn is_lost_connection(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{AllBrokersDown, BrokerTransportFailure, OperationTimedOut, Resolve};
    matches!(
        error.rdkafka_error_code(),
        Some(AllBrokersDown | BrokerTransportFailure | OperationTimedOut | Resolve)
    )
}

fn hide(text: &str, value: &str) -> String {
    match value.len() {
        0 => text.to_owned(),
        // Replacing a value of a letter or two everywhere would garble the text.
        1..=3 => text.replace(&format!("\"{value}\""), "***"),
        _ => text.replace(value, "***"),
    }
}

impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut topic = f.debug_struct("Topic");
        topic.field("brokers", &self.brokers).field("name", &self.name);
        topic.field("settings", &self.settings.keys()).finish_non_exhaustive()
    }
}

pub(super) type Consumer = BaseConsumer<Listener>;

/// Keeps what a client says on the side.
#[derive(Default)]
pub(super) struct Listener {
    complaint: Mutex<Option<String>>,
    /// Set by each rebalance: whether it gave out partitions, rather than took them back.
    pub rebalanced: Mutex<Option<bool>>,
}

impl Listener {
    /// In brackets, to follow a message; empty if there has been none.
    pub fn take_complaint(&self) -> String {
        self.complaint.lock().take().map_or_else(String::new, |text| format!(" ({text})"))
    }
}

impl ClientContext for Listener {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, PartitionEOF};
        if !matches!(error.rdkafka_error_code(), Some(AllBrokersDown | PartitionEOF)) {
            *self.complaint.lock() = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for Listener {
    fn post_rebalance(&self, _: &Consumer, rebalance: &Rebalance<'_>) {
        *self.rebalanced.lock() = Some(matches!(rebalance, Rebalance::Assign(_)));
    }
}
