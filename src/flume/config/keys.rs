//! A file's keys, and the verdict on each.
//!
//! Reading a key and judging it are one step, so that what `flume check` says is what loading does.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::properties::Property;
use super::variables::Variables;

/// What becomes of a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It takes effect.
    Honoured,
    /// It has nothing to do here, or had nothing to do in Flume.
    NotNeeded,
    /// What it asks for is not done.
    Unsupported,
    /// Its value is wrong.
    Invalid,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Honoured => "honoured",
            Self::NotNeeded => "not needed",
            Self::Unsupported => "unsupported",
            Self::Invalid => "invalid",
        })
    }
}

/// One key of a [`Config`](super::Config), and what becomes of it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The line on which it begins, counted from 1.
    pub line: usize,
    /// The whole key, such as `a1.channels.c1.capacity`.
    pub key: String,
    /// What becomes of it.
    pub verdict: Verdict,
    /// How it takes effect, or why it does not.
    pub reason: String,
    /// Whether its agent cannot be opened until it is changed or removed.
    pub is_obstacle: bool,
}

pub(super) struct Keys {
    /// The line and value of each key that counts.
    values: BTreeMap<String, (usize, String)>,
    variables: Variables,
    /// By line.
    findings: BTreeMap<usize, Finding>,
    /// In the order in which they were found.
    pub obstacles: Vec<Finding>,
}

impl Keys {
    pub fn new(properties: Vec<Property>) -> Self {
        let raw = properties
            .iter()
            .filter_map(|it| Some((it.key.clone(), it.value.as_ref()?.trim_ascii().to_owned())));
        let variables = Variables::new(raw.collect());
        let (values, findings, obstacles) = Default::default();
        let mut keys = Self { values, variables, findings, obstacles };
        for Property { line, key, value } in properties {
            let key = key.trim_ascii();
            keys.judge(key, Verdict::NotNeeded, format!("line {line} replaces it"));
            let text = value.as_deref().unwrap_or_default().trim_ascii();
            keys.values.insert(key.to_owned(), (line, text.to_owned()));
            if value.is_none() {
                keys.invalid(key, "\\u needs four hexadecimal digits. Write a backslash as \\\\");
            } else if text.is_empty() {
                let reason = "it has no value, so Flume ignores it too. If it continues the line \
                              above, that must end in a backslash with no space after it";
                keys.judge(key, Verdict::NotNeeded, reason);
            }
            if text.is_empty() {
                keys.values.remove(key);
            }
        }
        keys
    }

    pub fn into_findings(self) -> Vec<Finding> {
        self.findings.into_values().collect()
    }

    pub fn has(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    pub fn starting_with(&self, prefix: &str) -> Vec<String> {
        let from = self.values.range(prefix.to_owned()..).map(|(key, _)| key);
        from.take_while(|key| key.starts_with(prefix)).cloned().collect()
    }

    /// Does nothing if the key is absent or has its verdict already.
    pub fn judge(&mut self, key: &str, verdict: Verdict, reason: impl Into<String>) {
        if let Some(finding) = self.finding(key, verdict, reason.into()) {
            self.findings.entry(finding.line).or_insert(finding);
        }
    }

    pub fn judge_all(&mut self, prefix: &str, verdict: Verdict, reason: &str) {
        self.starting_with(prefix).iter().for_each(|key| self.judge(key, verdict, reason));
    }

    /// For the keys of a component that are left once all the known ones have been read.
    pub fn judge_unknown(&mut self, prefix: &str) {
        let reason =
            "there is no such key, so it has no effect. Check its spelling and letter case";
        self.judge_all(prefix, Verdict::Unsupported, reason);
    }

    pub fn honour(&mut self, key: &str, how: impl Into<String>) {
        self.judge(key, Verdict::Honoured, how);
    }

    pub fn invalid(&mut self, key: &str, reason: impl Into<String>) {
        self.refuse(key, Verdict::Invalid, reason);
    }

    /// Makes the key an obstacle, whatever was said of it before.
    pub fn refuse(&mut self, key: &str, verdict: Verdict, reason: impl Into<String>) {
        let Some(finding) = self.finding(key, verdict, reason.into()) else { return };
        if self.findings.get(&finding.line).is_none_or(|earlier| !earlier.is_obstacle) {
            let finding = Finding { is_obstacle: true, ..finding };
            self.obstacles.push(finding.clone());
            self.findings.insert(finding.line, finding);
        }
    }

    pub fn finding(&self, key: &str, verdict: Verdict, reason: String) -> Option<Finding> {
        let line = self.values.get(key)?.0;
        Some(Finding { line, key: key.to_owned(), verdict, reason, is_obstacle: false })
    }

    /// The value, with its variables filled in. Like the other readers, it gives `None` for a key
    /// that is absent or has just been found invalid.
    pub fn text(&mut self, key: &str) -> Option<String> {
        let expanded = self.variables.expand(&self.values.get(key)?.1);
        let text = expanded.map_err(|reason| self.invalid(key, reason)).ok()?;
        let text = Some(text.trim_ascii().to_owned()).filter(|text| !text.is_empty());
        if text.is_none() {
            self.judge(key, Verdict::NotNeeded, "its variables are empty, so Flume ignores it too");
        }
        text
    }

    /// A list that is separated by spaces, with each name once.
    pub fn names(&mut self, key: &str) -> Vec<String> {
        let (text, mut seen) = (self.text(key).unwrap_or_default(), BTreeSet::new());
        text.split_ascii_whitespace().filter(|name| seen.insert(*name)).map(Into::into).collect()
    }

    pub fn number(&mut self, key: &str) -> Option<i64> {
        self.parsed(key, "a whole number such as 1000", |text| text.parse().ok())
    }

    pub fn flag(&mut self, key: &str) -> Option<bool> {
        self.parsed(key, "true or false", |text| text.to_ascii_lowercase().parse().ok())
    }

    fn parsed<T>(&mut self, key: &str, wanted: &str, parse: fn(&str) -> Option<T>) -> Option<T> {
        let text = self.text(key)?;
        let value = parse(&text);
        if value.is_none() {
            let hint = if text.contains('#') { ". A comment needs a line of its own" } else { "" };
            self.invalid(key, format!("{text:?} is not {wanted}{hint}"));
        }
        value
    }
}

/// Whether `text` is a type's short name or the name of its class, in any letter case.
pub(super) fn is_type(text: &str, short_name: &str, class: &str) -> bool {
    let class = format!("org.apache.flume.{class}");
    text.eq_ignore_ascii_case(short_name) || text.eq_ignore_ascii_case(&class)
}
