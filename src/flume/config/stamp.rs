//! Flume's `timestamp`, `host` and `static` interceptors, which each set one header.

use std::net::ToSocketAddrs;

use super::keys::{Keys, Verdict, is_type};
use crate::Event;
use crate::processor::with_time;

#[derive(Debug, Clone)]
pub(super) struct Stamp {
    header: String,
    value: Value,
    preserves_existing: bool,
}

#[derive(Debug, Clone)]
enum Value {
    Time,
    HostName,
    HostAddress,
    Text(String),
}

impl Stamp {
    pub fn read(keys: &mut Keys, list_key: &str, name: &str) -> Option<Self> {
        let key = |last: &str| format!("{list_key}.{name}.{last}");
        let text = |keys: &mut Keys, last, default: &str| {
            let text = keys.text(&key(last)).unwrap_or_else(|| default.to_owned());
            keys.honour(&key(last), "the header that is set");
            text
        };
        let kind = keys.text(&key("type")).unwrap_or_default();
        let is_static = is_type(&kind, "static", "interceptor.StaticInterceptor$Builder");
        let (header, value) = if is_static {
            (text(keys, "key", "key"), Value::Text(text(keys, "value", "value")))
        } else if is_type(&kind, "timestamp", "interceptor.TimestampInterceptor$Builder") {
            (text(keys, "headerName", "timestamp"), Value::Time)
        } else if is_type(&kind, "host", "interceptor.HostInterceptor$Builder") {
            let uses_address = keys.flag(&key("useIP")).unwrap_or(true);
            keys.honour(&key("useIP"), "whether the header has the address or the name");
            let value = if uses_address { Value::HostAddress } else { Value::HostName };
            (text(keys, "hostHeader", "host"), value)
        } else {
            if kind.is_empty() {
                keys.invalid(list_key, format!("it needs a value for {:?}", key("type")));
            } else {
                let reason = "only timestamp, host and static can be loaded. Take it off the \
                              list, and do its work in your program";
                keys.refuse(&key("type"), Verdict::Unsupported, reason);
            }
            keys.judge_all(&key(""), Verdict::Unsupported, "its interceptor cannot be loaded");
            return None;
        };
        let preserves_existing = keys.flag(&key("preserveExisting")).unwrap_or(is_static);
        keys.honour(&key("type"), "an interceptor");
        keys.honour(&key("preserveExisting"), "whether a header that is there is kept");
        keys.judge_unknown(&key(""));
        Some(Self { header, value, preserves_existing })
    }

    /// As in Flume, the host is looked up once, and its header left out if that fails.
    pub fn start(&self) -> impl Fn(Event) -> Event + use<> {
        let Self { header, value, preserves_existing } = self.clone();
        let fixed = match &value {
            Value::Time => None,
            Value::HostName => Some(host_name()),
            Value::HostAddress => host_address(),
            Value::Text(text) => Some(text.clone()),
        };
        move |event| match (&value, &fixed) {
            _ if preserves_existing && event.header(&header).is_some() => event,
            (Value::Time, _) => with_time(event, &header),
            (_, Some(text)) => event.with_header(&header, text),
            (_, None) => event,
        }
    }
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Java prefers IPv4.
fn host_address() -> Option<String> {
    let addresses = (host_name(), 0).to_socket_addrs().inspect_err(|error| {
        tracing::warn!("the host interceptor sets no header: {error}. Set useIP = false");
    });
    Some(addresses.ok()?.min_by_key(|address| address.is_ipv6())?.ip().to_string())
}
