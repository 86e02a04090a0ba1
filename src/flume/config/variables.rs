//! `${NAME}` in values: another key of the file, or a variable of the environment.

use std::collections::BTreeMap;

const MAX_DEPTH: usize = 16;
/// For the whole file, since a few lines that refer to each other can grow without end.
const MAX_EXPANDED: usize = 16 << 20;

pub(super) struct Variables {
    keys: BTreeMap<String, String>,
    budget: usize,
}

impl Variables {
    pub fn new(keys: BTreeMap<String, String>) -> Self {
        Self { keys, budget: MAX_EXPANDED }
    }

    /// On failure, gives the reason.
    pub fn expand(&mut self, text: &str) -> Result<String, String> {
        self.expand_within(text, MAX_DEPTH)
    }

    fn expand_within(&mut self, mut text: &str, depth: usize) -> Result<String, String> {
        const ENDLESS: &str = "its variables refer to themselves, or grow beyond 16MiB";
        let depth = depth.checked_sub(1).ok_or(ENDLESS)?;
        self.budget = self.budget.checked_sub(text.len() + 1).ok_or(ENDLESS)?;
        let mut expanded = String::new();
        while let Some((before, rest)) = text.split_once("${") {
            expanded += before;
            if before.ends_with('$') {
                // `$${` stands for `${`.
                expanded.push('{');
                text = rest;
                continue;
            }
            let (reference, after) = until_closed(rest).ok_or("a ${ lacks its }")?;
            let (name, default) = match reference.split_once(":-") {
                Some((name, default)) => (name, Some(default)),
                None => (reference, None),
            };
            let name = self.expand_within(name, depth)?;
            expanded += &match (self.keys.get(&name).cloned(), from_outside(&name), default) {
                (Some(value), ..) => self.expand_within(&value, depth)?,
                (None, Some(value), _) => {
                    self.budget = self.budget.checked_sub(value.len()).ok_or(ENDLESS)?;
                    value
                }
                (None, None, Some(default)) => self.expand_within(default, depth)?,
                (None, None, None) => {
                    return Err(format!(
                        "the variable {name:?} is not set: set it, or write its value"
                    ));
                }
            };
            text = after;
        }
        Ok(expanded + text)
    }
}

/// Splits at the brace that closes a reference, which may hold others.
fn until_closed(text: &str) -> Option<(&str, &str)> {
    let mut open = 1;
    let end = text.find(|letter| {
        open += i32::from(letter == '{') - i32::from(letter == '}');
        open == 0
    })?;
    Some((&text[..end], &text[end + 1..]))
}

fn from_outside(name: &str) -> Option<String> {
    let name = if name == "sys:user.home" { "HOME" } else { name };
    std::env::var(name.strip_prefix("env:").unwrap_or(name)).ok()
}
